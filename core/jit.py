"""numba's compiler, with the settings that every loop here shares."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[Function], Function]:
    """Compile on first use, keep the result on disk, and let other threads run meanwhile."""
    decorator: Callable[[Function], Function] = numba.njit(cache=True, nogil=True, error_model="numpy", **options)
    return decorator
