"""Correct trigger-level objects of collider scouting data to offline quality.

`__init__.pyi` lists the public names. Each is imported when it is first used, so that commands start quickly and only
those that need torch load it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
