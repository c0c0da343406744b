"""The `Residuals` task as a plugin declares it. Its network and its plots are imported only when they are needed."""

from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from scouting_sr.core.declaration import check_names
from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.parts import Matcher
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Events, Table
from scouting_sr.core.interfaces.task import Assessment, Blocks, Predictor, Setup
from scouting_sr.core.objects.selection import passes, usable
from scouting_sr.core.tasks.residuals.targets import ONLINE, Targets
from scouting_sr.schemas.errors import suggest
from scouting_sr.schemas.fields import Schema
from scouting_sr.schemas.values import slot

OFFLINE = "offline"


class Residuals(Targets):
    """Match each online object to an offline one, and regress the residual of each target."""

    match: Annotated[Matcher, slot(Matcher)]
    offline_selection: str | None = None
    """Offline objects that fail it are not matched. A cut on a target biases the correction near it."""
    scale: str | None = "pt"
    """The momentum whose response is reported, and along which the correction continues past the training range."""

    time_steps: int = Field(1, ge=1, le=1024)
    """Most stretches into which the training period is cut. Raise it for a type whose calibration jumps."""

    def check(self, fields: Schema) -> None:
        roles: dict[str, Iterable[str]] = {
            "target": self.targets,
            "derived output": self.derived,
            "matching field": self.match.fields(),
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
        grouped = [name for group in (*self.together, self.shares) for name in group]
        for name in grouped:
            if name not in self.targets or grouped.count(name) > 1:
                raise ValueError(f"'{name}' in `together` or `shares` must be a target, and in one group only")
        for name, text in self.derived.items():
            if name in self.targets:
                raise ValueError(f"'{name}' is both a target and a derived output; keep one")
            check_names(f"the derived output '{name}'", text, [*fields, *(ONLINE + field for field in fields)])
        check_names("the offline selection", self.offline_selection, fields)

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
        from scouting_sr.core.networks.scaling import fit_scaling
        from scouting_sr.core.tasks.residuals.corrector import Corrector

        return Corrector.fit(self, setup, train, fit_scaling(setup.schemas, train, self.scale, self.time_steps))

    def restore(self, setup: Setup, state: Mapping[str, Any]) -> Predictor:
        from scouting_sr.core.tasks.residuals.corrector import Corrector, Fitted

        return Corrector(self, setup, Fitted.model_validate(state))

    def assess(self, setup: Setup, state: Mapping[str, Any], scored: Mapping[str, Iterable[Batch]]) -> Assessment:
        from scouting_sr.core.tasks.residuals.assessment import assess

        return assess(self, self.scale, setup, state, scored)
