"""What a friend records about itself, and where a source's friend goes."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from scouting_sr.core.io.files import open_file
from scouting_sr.core.io.paths import FRIEND, SUFFIXES
from scouting_sr.core.io.writers import read_provenance
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.locations import is_url
from scouting_sr.schemas.values import Value

FORMAT = 1
IDENTIFIER_BRANCHES = {"run": ("run", "u4"), "lumi": ("luminosityBlock", "u4"), "number": ("event", "u8")}


class Provenance(Value):
    format_version: int = FORMAT
    source: str
    signature: str
    tree: str | None
    entries: int
    models: dict[str, list[str]]
    """The hashes of the models of each collection."""
    layout: str | None
    """The hash of the layout, if it was not the models' own."""
    identifiers: dict[str, str]
    """For each of the friend's identifier branches, the expression that gave it."""


class ForeignFileError(DataError):
    """A sound file that is no friend."""


def provenance_of(name: str | Path) -> Provenance:
    with open_file(str(name)) as file:
        found = read_provenance(file)
    if found is None:
        raise ForeignFileError(f"{name} was not written by sr apply.", "Move it away, or choose another folder.")
    if found.get("format_version", 0) > FORMAT:
        raise ForeignFileError(f"{name} has a newer format than this release reads.", "Upgrade scouting-sr.")
    return Provenance.model_validate(found)


def places(source: str, folder: Path, suffix: str) -> tuple[Path, Path]:
    """The usual place of a friend, and the one that it takes when another source's friend has that."""
    path = PurePosixPath(unquote(urlsplit(source).path)) if is_url(source) else Path(source)
    name = (path.stem if path.suffix.lower() in SUFFIXES else path.name) + FRIEND + suffix
    digest = hashlib.sha256(source.encode(errors="backslashreplace")).hexdigest()[:8]
    parent = re.sub(r"^\.+", "", path.parent.name[:60])
    return folder / name, folder / f"{parent}-{digest}" / name


def assign(sources: Sequence[str], folder: Path, suffix: str) -> list[Path]:
    """A distinct output for each source, which stays the same from one command to the next."""
    both = [places(source, folder, suffix) for source in sources]
    namesakes = Counter(usual.name.casefold() for usual, _ in both)
    outputs: dict[Path, None] = {}
    for source, (usual, other) in zip(sources, both, strict=True):
        alone = namesakes[usual.name.casefold()] == 1
        free = (
            usual not in outputs
            and not other.exists()
            and (_belongs(usual, source, alone) if usual.exists() else alone)
        )
        outputs[usual if free else other] = None
    return list(outputs)


def _belongs(output: Path, source: str, alone: bool) -> bool:
    """A friend follows its source when that is moved."""
    try:
        recorded = provenance_of(output)
    except DataError:
        return alone
    if recorded.source == source:
        return True
    try:
        with open_file(source) as file:
            return alone and file.signature == recorded.signature
    except DataError:
        return False
