"""numba's compiler, with the settings that every loop here shares."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's own first imports all that its compiler knows and every installed extension, which takes half a
    second. Machine code needs only the runtime."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def compiled(**options: Any) -> Callable[[Function], Function]:
    """Compile on first use, keep the result on disk, and let other threads run meanwhile."""

    def decorator(function: Function) -> Function:
        dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        dispatcher._compilation_chain_init_hook = lambda: None  # It would import the extensions too.
        with suppress(RuntimeError):  # With no folder to write to, not even at home, each process compiles anew.
            dispatcher._cache = _Cache(function)
        return cast(Function, dispatcher)

    return decorator
