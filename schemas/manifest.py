"""The JSON files that describe a prepared dataset and a model."""

import hashlib
import json
from pathlib import Path
from typing import Any, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import Field, ValidationError

from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.layout import Layout
from scouting_sr.schemas.locations import is_url
from scouting_sr.schemas.tally import Tallies
from scouting_sr.schemas.units import Magnitudes
from scouting_sr.schemas.values import Value, explain

SPLITS = ("train", "validation", "test")
UNPAIRED = "unpaired"
"""Stored beside the splits: the objects of the test events that have no label."""


class Manifest(Value):
    """A versioned document that carries the checksum of its own content."""

    FORMAT: ClassVar[int] = 2
    """Version 2 only adds entries, each with a default, so a document of version 1 is read as it is."""

    def document(self) -> dict[str, Any]:
        content = {"format_version": self.FORMAT, **self.model_dump(mode="json")}
        return {**content, "checksum": _checksum(content)}

    @classmethod
    def load(cls, path: Path) -> tuple[Self, str]:
        """The manifest and its checksum."""
        restore = "Restore it from a copy, or make it again."
        try:
            content = json.loads(path.read_bytes())
            version, checksum = content["format_version"], content.pop("checksum", None)
            if version > cls.FORMAT:
                cause = f"{path} has format version {version}, and this release reads up to {cls.FORMAT}."
                raise DataError(cause, "Upgrade scouting-sr.")
            if checksum != _checksum(content):
                raise DataError(f"{path} has been edited or damaged: its checksum does not match.", restore)
            del content["format_version"]
            return cls.model_validate(content), checksum
        except OSError as error:
            raise DataError(f"{path} cannot be read: {error.strerror}.", restore) from None
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            problem = explain(error) if isinstance(error, ValidationError) else f"{type(error).__name__}: {error}"
            raise DataError(f"{path} is truncated or damaged ({problem}).", restore) from None


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


class FileRecord(Value):
    name: str
    signature: str
    entries: int
    checksum: str | None = None
    """A hash of every byte. For a ROOT file at a URL it is the signature. Only format version 1 has none."""


class StageRecord(Value):
    hash: str
    folder: str


class Origin(Value):
    """Where pairs came from and how they were read."""

    layout: Layout
    online: Binding
    truth: Binding
    simulation: bool
    runs: tuple[int, int] | None
    files: tuple[FileRecord, ...]
    offline_files: tuple[FileRecord, ...] = ()
    lumi_mask: str | None = None
    stages: dict[str, StageRecord] = Field(default_factory=dict)
    """The earlier models whose outputs were inputs, by object type."""

    @property
    def identifies(self) -> bool:
        """Whether identifiers tell its events from all others. Simulated samples reuse theirs."""
        return self.online.identified and not self.simulation

    def without_folders(self) -> "Origin":
        """A copy with bare file names, for a model: its folders, servers and access tokens must not be published."""
        layout = _file_name(self.layout.name)
        return self.replace(
            layout=self.layout.replace(name=layout),
            online=self.online.replace(layout=layout),
            truth=self.truth.replace(layout=layout),
            files=[file.replace(name=_file_name(file.name)) for file in self.files],
            offline_files=[file.replace(name=_file_name(file.name)) for file in self.offline_files],
            lumi_mask=self.lumi_mask and _file_name(self.lumi_mask),
            stages={name: stage.replace(folder=name) for name, stage in self.stages.items()},
        )


def _file_name(location: str) -> str:
    return Path(urlsplit(location).path if is_url(location) else location).name


class Shard(Value):
    name: str
    rows: tuple[int, ...]
    """Objects in each row group."""
    bytes: tuple[int, ...]
    """The size in memory of each row group."""


class CutFlow(Value):
    """Under `events` and `objects`, the first count is what was read, and each other one a reason for dropping."""

    events: dict[str, int]
    objects: dict[str, int]
    cautions: dict[str, int]
    """Pairs that were kept with a flag."""
    fields: Tallies
    profiles: dict[str, list[tuple[float, int, int]]]
    """For each axis, fine bins as (value, selected objects, pairs)."""


class DatasetManifest(Manifest):
    request: str
    """A hash of all that decides the content."""
    declaration: dict[str, Any]
    config: Config
    origin: Origin
    cut_flow: CutFlow
    parents: dict[str, str | None]
    shards: dict[str, list[Shard]]
    notes: list[str]

    @property
    def counts(self) -> dict[str, int]:
        return {split: sum(sum(shard.rows) for shard in self.shards[split]) for split in SPLITS}


class ModelManifest(Manifest):
    object: str
    declaration: dict[str, Any]
    fingerprint: str
    dataset: str
    """The checksum of the dataset that it was trained on."""
    config: Config
    origin: Origin
    state: dict[str, Any]
    """The task's fitted transforms, training ranges and choices."""
    history: dict[str, list[Any]]
    versions: dict[str, str]
    device: str
    start: str | None = None
    """The hash of the model that this one was fine-tuned from."""
    parents: dict[str, str] = Field(default_factory=dict)
    """The parent of each table that the network reads."""
    checksums: dict[str, str] = Field(default_factory=dict)
    """SHA-256 of each other file of the model."""
    magnitudes: dict[str, Magnitudes] = Field(default_factory=dict)
    """How large each online "table.field" was in the training files. Format version 1 does not record it."""
