"""The modules `sr.networks`, `sr.review` and `sr.simulation`, which plugin authors use.

Each only gathers names that are defined elsewhere in the core, and is imported when it is first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["networks", "review", "simulation"])
