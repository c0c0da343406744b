"""The metadata that a friend stores about its source and its collections.

A friend is the output file of `sr apply`: it has the corrected objects of one input file, its source, with the same
events in the same order. `FriendWriter` stores two records in it. `Provenance` is ordinary ROOT or Parquet metadata,
which every version writes. `Contents` is stored in the seal, the line of text with the friend's checksum, and is what
`FriendJob` reads to decide whether the friend is up to date. A layout says which branch of a file gives each field.
"""

from pathlib import Path

from pydantic import Field

from scouting_sr.core.io.failures import damaged
from scouting_sr.core.io.files import DataFile, open_file
from scouting_sr.core.io.output.writers import read_provenance
from scouting_sr.schemas.errors import DataError, SRError
from scouting_sr.schemas.values import Value

FORMAT = 2
"""The version of the friend format that this release writes, and the newest that it reads.

Version 2 adds `Provenance.targets`, and its flags have 16 bits. A friend of version 1 is read as it is.
"""
IDENTIFIER_BRANCHES = {"run": ("run", "u4"), "lumi": ("luminosityBlock", "u4"), "number": ("event", "u8")}
"""For each field that identifies an event, the name and type of its branch in a friend."""
ENTRY = "entry"
"""The branch with the entry number, which a friend gets if its source has no run or event numbers."""


class Provenance(Value):
    """Where a friend came from. It is stored in the friend as the JSON string `sr_provenance`.

    Attributes:
        format_version: the version of the friend's format.
        source: the name of the file that was corrected.
        signature: a fingerprint of that file, which is quick to take.
        tree: the path of the tree that was read, in a ROOT file.
        entries: the number of events.
        models: the hashes of the models of each collection.
        layout: the hash of the layout, if it was not the models' own. It is "mixed" if the collections differ in this.
        identifiers: for each of the friend's identifier branches, the expression that gave it.
        targets: for each collection of corrected objects, a sentence on what they were corrected towards.
    """

    format_version: int = FORMAT
    source: str
    signature: str
    tree: str | None
    entries: int
    models: dict[str, list[str]]
    layout: str | None
    identifiers: dict[str, str]
    targets: dict[str, str] = Field(default_factory=dict)


class CollectionRecord(Value):
    """How one collection of a friend was made."""

    models: list[str]
    """The hashes of its models."""
    layout: str | None
    """The hash of the layout, if it was not the models' own."""
    tables: list[str]
    """The prefixes of its branches: its own name, and the names of any further collections of the same model."""
    lines_up_with: dict[str, str]
    """The models that built the objects which this collection corrects, so that their rows correspond one to one.

    The keys are the default names of those models' collections, and the values are the models' hashes.
    """
    target: str | None = None
    """What its objects were corrected towards, as a sentence."""
    verified: bool = True
    """False if version 0.1.0 wrote it, which took no checksum of the source or of the friend."""


class Contents(Value):
    """Which file a friend belongs to, and which collections it holds. It is stored with the friend's checksum.

    Attributes:
        format_version: the version of the friend's format.
        source: the name of the file that was corrected.
        signature: a fingerprint of that file, which is quick to take.
        checksum: the checksum of all its bytes, where that is known.
        collections: how each collection was made, by name.
    """

    format_version: int = FORMAT
    source: str
    signature: str
    checksum: str | None
    collections: dict[str, CollectionRecord]

    def were_made_from(self, file: DataFile) -> bool:
        """Return whether this file, whatever its name, has the content that the source had."""
        if self.signature != file.signature:
            return False
        return self.checksum is None or file.checksum in (None, self.checksum)


class ForeignFileError(DataError):
    """A file is in the way that `sr apply` must not replace: another program's, source's or newer release's."""


def provenance_of(name: str | Path) -> Provenance:
    """Open a friend and read its provenance."""
    with open_file(str(name)) as file:
        return provenance_in(file, str(name))


def provenance_in(file: DataFile, name: str) -> Provenance:
    """Read the provenance of an open friend, which messages call `name`."""
    try:
        document = read_provenance(file)
        if document is None:
            raise ForeignFileError(f"{name} was not written by sr apply.", "Move it away, or choose another folder.")
        refuse_newer_format(name, document.get("format_version", 0))
        return Provenance.model_validate(document)
    except SRError:
        raise
    except Exception as error:  # Damage shows as whatever the decompressor or the parser raises.
        raise damaged(name, error) from None


def refuse_newer_format(name: str, version: int) -> None:
    """Raise if a later release wrote the friend, since rewriting it could lose what this one does not understand."""
    if version > FORMAT:
        raise ForeignFileError(f"{name} has a newer format than this release reads.", "Upgrade scouting-sr.")
