"""Expected failures. The command line prints their cause and remedy, without a traceback."""

import difflib
from collections.abc import Iterable


class SRError(Exception):
    """A failure that the user can put right."""

    exit_status = 1

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}".rstrip()


class DataError(SRError):
    """An input file, a dataset or a model cannot be used, or an output cannot be written."""


class UsageError(SRError):
    """An option, a configuration or a layout is wrong."""

    exit_status = 2


class PluginError(UsageError):
    """A plugin's declaration is wrong, or the plugin cannot be loaded."""


def suggest(name: str, known: Iterable[str], likeness: float = 0.7) -> str:
    """Return " Did you mean ...?" for the known name closest to `name`, or nothing if none is close."""
    folded = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), folded, n=1, cutoff=likeness)
    return f" Did you mean '{folded[close[0]]}'?" if close else ""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among the `known` ones."""
    names = sorted(known)
    return UsageError(f"There is no {kind} '{name}'.{suggest(name, names)}", f"Choose from: {', '.join(names)}.")
