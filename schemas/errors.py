"""Expected failures. The command line prints their cause and remedy, without a traceback."""

import difflib
from collections.abc import Iterable


class SRError(Exception):
    """A failure that the user can put right. Every error that the package raises on purpose derives from this.

    Attributes:
        cause: what went wrong, with the file and the field where there are any.
        remedy: what to do about it.
        exit_status: the status with which the command ends.
    """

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
    """A plugin declares an object type wrongly, or the plugin cannot be loaded."""


def suggest(name: str, known: Iterable[str], likeness: float = 0.7) -> str:
    """Return " Did you mean ...?" for the known name closest to `name`, or "" if none is close.

    `likeness` is the least similarity, from 0 to 1, that counts as close.
    """
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    closest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=likeness)
    return f" Did you mean '{by_lower_case[closest[0]]}'?" if closest else ""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """Return the error for a name that is not among the `known` ones. `kind` is a noun, such as "object type"."""
    names = sorted(known)
    return UsageError(f"There is no {kind} '{name}'.{suggest(name, names)}", f"Choose from: {', '.join(names)}.")
