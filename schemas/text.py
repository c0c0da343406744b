"""Reading the small text files that users write, such as configurations and file lists, with clear errors."""

import tomllib
from pathlib import Path
from typing import Any

from scouting_sr.schemas import limits
from scouting_sr.schemas.errors import UsageError


def read_text(path: Path, limit: int) -> str:
    """Return the text of a UTF-8 file, or raise UsageError if it is larger than `limit` bytes."""
    try:
        if path.stat().st_size > limit:
            raise UsageError(
                f"{path} is larger than the limit of {limit >> 20} MiB.", "Check that it is the file meant."
            )
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.", "Check the path.") from None
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{path} is not UTF-8 text (byte {error.start}).", "Save it with the encoding UTF-8."
        ) from None


def read_toml(path: Path) -> dict[str, Any]:
    """Return the content of a TOML file, or raise UsageError with the line that is wrong."""
    try:
        return tomllib.loads(read_text(path, limits.TEXT_BYTES))
    except ValueError as error:
        remedy = 'Correct that line. Text goes in plain double quotes: pt = "jet_pt".'
        raise UsageError(f"{path} is not valid TOML: {error}.", remedy) from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply.", "No setting needs more than three levels.") from None
