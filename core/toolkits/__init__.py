"""The three toolkits of a plugin author. Each only gathers public names, and is imported when it is first used."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["networks", "review", "simulation"])
