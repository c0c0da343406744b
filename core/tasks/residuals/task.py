"""The `Residuals` task as a plugin declares it. Its network and its plots are imported only when they are needed."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.evidence import Blocks, Evidence, Setup
from scouting_sr.core.interfaces.object_type import check_names
from scouting_sr.core.interfaces.parts import EventCheck, Matcher
from scouting_sr.core.interfaces.predictor import ERROR, Predictor
from scouting_sr.core.interfaces.results import Assessment
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Events, Flag, Table, usable
from scouting_sr.core.interfaces.task import Task
from scouting_sr.core.objects.selection import passes
from scouting_sr.core.tasks.residuals.targets import ONLINE, Targets
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.errors import suggest
from scouting_sr.schemas.fields import Schema
from scouting_sr.schemas.values import slot

if TYPE_CHECKING:
    import xarray

OFFLINE = "offline"


class Residuals(Targets, Task):
    """Match each online object to an offline one, and regress the residual of each target."""

    match: Annotated[Matcher, slot(Matcher)]
    offline_selection: str | None = None
    """Offline objects that fail it are not matched. A cut on a target biases the correction near it."""
    scale: str | None = "pt"
    """The momentum whose response is reported, and along which the correction continues past the training range."""

    time_steps: int = Field(1, ge=0, le=1024)
    """Most stretches of the curves along which the targets in GeV drift. Raise it for a type whose calibration jumps.
    With 0 the time is a plain input."""
    mirrors: dict[str, str] = Field(default_factory=dict)
    """Symmetries of the detector: for each, the field that it makes positive. Fields say with `odd` whether they
    change sign. What breaks a symmetry is learned in a later phase."""
    checks: dict[str, Annotated[EventCheck, slot(EventCheck)]] = Field(default_factory=dict)
    """Quantities of whole events that the report compares before and after."""

    def check(self, fields: Schema) -> None:
        roles: dict[str, Iterable[str]] = {
            "target": self.targets,
            "derived output": self.derived,
            "matching field": self.match.fields(),
            "field of a mirror": self.mirrors.values(),
            "field of a check": [name for check in self.checks.values() for name in check.fields()],
            "scale": [self.scale] if self.scale else [],
        }
        for role, names in roles.items():
            for name in (name for name in names if name not in fields):
                raise ValueError(f"the {role} '{name}' is not a field.{suggest(name, fields)} Declare it, or remove it")
        for name in [*self.match.fields(), *roles["scale"]]:
            if not fields[name].required:
                raise ValueError(f"'{name}' is needed for every object; declare it with required=True")
        if self.scale and ((fields[self.scale].gt or 0) < 0 or fields[self.scale].gt is None):
            raise ValueError(f"the scale '{self.scale}' must be positive; declare it with gt=0, or set scale=None")
        for mirror, name in self.mirrors.items():
            if fields[name].odd != mirror:
                raise ValueError(f"the mirror '{mirror}' must flip '{name}'; declare that with odd=\"{mirror}\"")
        for name in (name for name in [*self.targets, *self.derived] if name + ERROR in [*self.targets, *self.derived]):
            raise ValueError(f"'{name}{ERROR}' is the name of the uncertainty of '{name}'; rename that output")
        grouped = [name for group in (*self.together, self.shares) for name in group]
        for name in grouped:
            if name not in self.targets or grouped.count(name) > 1:
                raise ValueError(f"'{name}' in `together` or `shares` must be a target, and in one group only")
        for name, text in self.derived.items():
            if name in self.targets:
                raise ValueError(f"'{name}' is both a target and a derived output; keep one")
            check_names(f"the derived output '{name}'", text, [*fields, *(ONLINE + field for field in fields)])
        check_names("the offline selection", self.offline_selection, fields)

    def uses_match_radius(self) -> bool:
        return bool(self.match.fields())

    def truth(self, fields: Schema) -> Mapping[str, Schema]:
        return {OFFLINE: fields}

    def truth_read(self, fields: Schema) -> Collection[str]:
        needed = {*self.targets, *self.derived, *self.match.fields(), *parse(self.offline_selection or "1").names}
        return [name for name, spec in fields.items() if name in needed or spec.required]

    def supported(self, online: Collection[str], truth: Mapping[str, Collection[str]]) -> Mapping[str, bool]:
        return {name: name in online and name in truth.get(OFFLINE, ()) for name in self.targets}

    def pair(self, objects: Table, events: Events, radius: float | None) -> Array:
        candidates = usable(events[OFFLINE]) & passes(self.offline_selection, events[OFFLINE])
        rows = self.match.match(objects, events[OFFLINE].where(candidates), radius)
        return np.asarray(np.append(np.flatnonzero(candidates), -1)[rows])

    def label(self, batch: Batch, partners: Array, events: Events) -> dict[str, Columns]:
        names = dict.fromkeys([*self.targets, *self.derived, self.scale or ""])
        return {
            OBJECTS: {n: events[OFFLINE][n][partners] for n in names if n in events[OFFLINE] and n in batch.objects}
        }

    def fit(self, setup: Setup, train: Blocks) -> Predictor:
        from scouting_sr.core.tasks.residuals.corrector import Corrector
        from scouting_sr.core.tasks.residuals.fitting import fit

        return Corrector(self, setup, fit(self, setup, train))

    def restore(self, setup: Setup, state: Mapping[str, Any]) -> Predictor:
        from scouting_sr.core.tasks.residuals.corrector import Corrector
        from scouting_sr.core.tasks.residuals.fitted import Fitted

        return Corrector(self, setup, Fitted.model_validate(state))

    def backbone(self, config: Config) -> str:
        return config.network.backbone

    def assess(self, setup: Setup, state: Mapping[str, Any], evidence: Evidence) -> Assessment:
        from scouting_sr.core.tasks.residuals.assessment import assess

        return assess(self, setup, state, evidence.scored, evidence.unpaired)

    def adapt(self, setup: Setup, train: Blocks, earlier: Predictor) -> Predictor:
        from scouting_sr.core.tasks.residuals.fitting import adapt

        return adapt(self, setup, train, earlier)

    def exports(self, setup: Setup, predictor: Predictor) -> Mapping[str, bytes]:
        from scouting_sr.core.tasks.residuals.systematics import as_correctionlib

        stored = predictor.state()["scale_uncertainty"]
        return {"scale_uncertainty.json": json.dumps(as_correctionlib(stored), indent=1).encode()} if stored else {}

    def staleness(self, state: Mapping[str, Any], metrics: Mapping[str, Any], tolerance: float) -> Assessment:
        from scouting_sr.core.tasks.residuals.staleness import judge

        outside = metrics["test_flags"].get(Flag.OUTSIDE_PERIOD.name, 0) / metrics["counts"]["test"]
        return judge(state, metrics["monitored"], outside, tolerance)

    def baselines(self, setup: Setup, predictor: Predictor, evidence: Evidence) -> Assessment:
        from scouting_sr.core.tasks.residuals.report.baselines import baselines

        return baselines(setup, predictor, evidence)

    def compare(self, setup: Setup, runs: Mapping[str, "xarray.Dataset"], twins: tuple[str, str] | None) -> Assessment:
        from scouting_sr.core.tasks.residuals.report.comparison import compare

        if self.scale and all(f"{self.scale}_corrected" in run for run in runs.values()):
            return compare(setup, self.scale, runs, twins)
        return Assessment({})
