"""Manifests: the JSON files `dataset.json` and `model.json`, which describe a prepared dataset and a trained model.

A dataset holds pairs, which are online objects with their matched offline objects. A declaration is the `ObjectType`
that says what is read and learned. A layout is a TOML file that says which branches hold which fields. A binding is a
layout resolved for one file. A stage is an earlier model whose outputs are inputs of this one, as corrected jets are
for the missing momentum.
"""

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
"""The folder beside the splits that holds the test events' objects with no offline match."""


UNPAIRED_OF = {"train": "unpaired_train", "validation": "unpaired_validation"}
"""The folders of the other splits' objects with no offline match, which only a task that learns from them has."""


class Manifest(Value):
    """A versioned document that carries the checksum of its own content."""

    FORMAT: ClassVar[int] = 2
    """Version 2 only adds entries, each with a default, so a document of version 1 is read as it is."""

    def document(self) -> dict[str, Any]:
        """Return what is written to the JSON file: the format version, the content, and a checksum of both."""
        content = {"format_version": self.FORMAT, **self.model_dump(mode="json")}
        return {**content, "checksum": _checksum(content)}

    @classmethod
    def load(cls, path: Path) -> tuple[Self, str]:
        """Read and verify a manifest, and return it with its checksum."""
        restore = "Restore it from a copy, or make it again."
        try:
            content = json.loads(path.read_bytes())
            version = content["format_version"]
            checksum = content.pop("checksum", None)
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
    """One of the files that a dataset was prepared from."""

    name: str
    signature: str
    """A quick hash, of the file's size and of its first and last bytes."""
    entries: int
    checksum: str | None = None
    """A hash of every byte. For a ROOT file at a URL it is the signature. Only format version 1 has none."""


class StageRecord(Value):
    """An earlier model whose outputs were inputs."""

    hash: str
    folder: str
    """Where that model was when the dataset was prepared."""


class Origin(Value):
    """Which files the online-offline pairs of a dataset came from, and how those were read."""

    layout: Layout
    online: Binding
    """The branches that gave the inputs."""
    truth: Binding
    """The branches that gave the labels."""
    simulation: bool
    runs: tuple[int, int] | None
    """The first and the last run number."""
    files: tuple[FileRecord, ...]
    offline_files: tuple[FileRecord, ...] = ()
    lumi_mask: str | None = None
    stages: dict[str, StageRecord] = Field(default_factory=dict)
    """The earlier models whose outputs were inputs, by object type."""

    @property
    def identifies(self) -> bool:
        """Whether run and event number identify an event. In simulation they do not, as samples reuse them."""
        return self.online.identified and not self.simulation

    def without_folders(self) -> "Origin":
        """Return a copy with bare file names, so that a shared model reveals no folders, servers or access tokens."""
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
    """The Parquet files that hold one split's objects from one input file."""

    name: str
    rows: tuple[int, ...]
    """Objects in each row group."""
    bytes: tuple[int, ...]
    """The size in memory of each row group."""


class CutFlow(Value):
    """How many events and objects were read, and why some were dropped.

    In `events` and in `objects`, the first entry is the number read. Each other is the number dropped for one reason.
    """

    events: dict[str, int]
    objects: dict[str, int]
    cautions: dict[str, int]
    """For each `Flag`, such as EMPTY_CLOUD, the number of pairs that have it and were kept."""
    fields: Tallies
    """The invalid values of each field."""
    profiles: dict[str, list[tuple[float, int, int]]]
    """For the plots of the matched fraction: along each axis, fine bins as (centre, selected objects, matched ones)."""


class DatasetManifest(Manifest):
    """The content of `dataset.json`."""

    request: str
    """A hash of the files and settings that it was made from. A run with the same hash reuses the dataset."""
    declaration: dict[str, Any]
    config: Config
    origin: Origin
    cut_flow: CutFlow
    parents: dict[str, str | None]
    """For each table, the table that its rows belong to, as "objects" for "particles". None for the top table."""
    shards: dict[str, list[Shard]]
    """The files of each split."""
    notes: list[str]

    @property
    def counts(self) -> dict[str, int]:
        """The number of pairs in each split."""
        return {split: sum(sum(shard.rows) for shard in self.shards[split]) for split in SPLITS}


class ModelManifest(Manifest):
    """The content of `model.json`."""

    object: str
    """The name of the object type, such as "jet"."""
    declaration: dict[str, Any]
    """The whole `ObjectType`, from which the model is rebuilt."""
    fingerprint: str
    """A hash of the declaration."""
    dataset: str
    """The checksum of the dataset that it was trained on."""
    config: Config
    origin: Origin
    state: dict[str, Any]
    """The task's fitted transforms, training ranges and choices."""
    history: dict[str, list[Any]]
    """The learning curves."""
    versions: dict[str, str]
    device: str
    start: str | None = None
    """The hash of the model that this one was fine-tuned from."""
    parents: dict[str, str] = Field(default_factory=dict)
    """For each table that the network reads, the table that its rows belong to."""
    checksums: dict[str, str] = Field(default_factory=dict)
    """SHA-256 of each other file of the model."""
    magnitudes: dict[str, Magnitudes] = Field(default_factory=dict)
    """A histogram of each online "table.field" in training, to detect wrong units. Format version 1 has none."""
    backbone_provider: str | None = None
    """The package and version, or the plugin file, that its particle network came from. None if it is built in."""
