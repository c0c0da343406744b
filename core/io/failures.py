"""The ways in which reading a file fails. Each has its own error, since each has its own remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

from scouting_sr.schemas.errors import DataError, SRError


class InaccessibleFileError(DataError):
    """A file could not be read at all. Nothing is known about its content, so it must not be treated as damaged."""


class MissingFileError(InaccessibleFileError):
    """There is no such file, on this machine or on a server that answered."""


class ForbiddenFileError(InaccessibleFileError):
    """The user may not read the file."""


class UnreachableFileError(InaccessibleFileError):
    """The server or the disk that holds the file did not deliver it. A later attempt may succeed."""


class DamagedFileError(DataError):
    """A file could be read, but it is truncated or corrupt."""


def reason_of(error: BaseException) -> str:
    """Return a library's error message as one short line."""
    return " ".join(str(error).split())[:160] or type(error).__name__


def damaged(name: str, error: BaseException, where: str = "") -> DamagedFileError:
    """Return the error for a file whose content a parser or a decompressor has rejected."""
    return DamagedFileError(f"{name} is damaged{where} ({reason_of(error)}).", "Copy or produce the file again.")


@contextmanager
def parser_failures(name: str) -> Iterator[None]:
    """Report whatever a parser raises in this block as damage to the file. This program's own errors pass through."""
    try:
        yield
    except (SRError, MemoryError):
        raise
    except Exception as error:
        raise damaged(name, error) from None
