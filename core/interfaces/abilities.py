"""What a task may offer beyond `Task`. A command that needs one of these says so if the task lacks it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from scouting_sr.core.interfaces.tables import Batch
from scouting_sr.core.interfaces.task import Blocks, Predict, Predictor, Samples, Section, Setup
from scouting_sr.schemas.config import Config

if TYPE_CHECKING:
    import numpy as np
    import xarray


@runtime_checkable
class Adaptable(Protocol):
    """Without this, `train --from` goes on with the earlier predictor just as it is."""

    def adapt(self, setup: Setup, train: Blocks, earlier: Predictor) -> Predictor:
        """A predictor that starts from the earlier one's weights, ready for the new data."""


@runtime_checkable
class Backboned(Protocol):
    """Its network is the one that [network] of the configuration describes. Other tasks refuse those settings."""

    def backbone(self, config: Config) -> str: ...


@runtime_checkable
class Defaulting(Protocol):
    """Without this, outputs are float32, and a row that is not scored keeps its online values or gets NaN."""

    def blanks(self) -> Mapping[str, "np.generic"]:
        """For some outputs, the value of such a row. Its type is the output's."""


@runtime_checkable
class Exporting(Protocol):
    def exports(self, setup: Setup, predictor: Predictor) -> Mapping[str, bytes]:
        """Files for other tools, by name."""


@dataclass(frozen=True)
class Staleness:
    reasons: Sequence[str] | None
    """None if there was too little to judge by, and empty if the model is still good."""
    section: Section


@runtime_checkable
class Monitored(Protocol):
    def staleness(self, state: Mapping[str, Any], metrics: Mapping[str, Any], tolerance: float) -> Staleness:
        """`metrics` are those of new files."""


@dataclass(frozen=True)
class Findings:
    metrics: dict[str, Any]
    sections: Sequence[Section]
    files: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Contest:
    """A trained model, and the means to try others on its splits."""

    setup: Setup
    predictor: Predictor
    samples: Samples
    test: Blocks
    ablations: Mapping[str, Callable[[Batch], Batch]]
    """Ways to take something out of the inputs."""
    retrain: Callable[[Callable[[Batch], Batch]], Predict]
    """Train the same model again, on batches that have been through an ablation."""


@runtime_checkable
class Benchmarked(Protocol):
    def baselines(self, contest: Contest) -> Findings: ...


@runtime_checkable
class Ablatable(Protocol):
    """For a cloud builder: parts of its cloud that a baseline can do without."""

    def ablations(self, example: Batch) -> Mapping[str, Callable[[Batch], Batch]]: ...


@runtime_checkable
class Comparable(Protocol):
    def compare(self, setup: Setup, runs: Mapping[str, "xarray.Dataset"], twins: tuple[str, str] | None) -> Findings:
        """`runs` are predictions by label. `twins` names one of data and one of simulation, if they are that."""
