"""The settings that a plugin gives to `Residuals`, and the checks that they fit the fields of its object.

A field is one quantity of an object, such as its pt or eta, and a target is a field that is corrected. The settings for
the targets are inherited from `Targets`. `check` is called when the plugin declares its object type.
"""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from scouting_sr.core.interfaces.object_type import check_names
from scouting_sr.core.interfaces.parts import EventCheck, Matcher
from scouting_sr.core.interfaces.predictor import ERROR
from scouting_sr.core.tasks.residuals.targets import ONLINE, Targets
from scouting_sr.schemas.errors import suggest
from scouting_sr.schemas.fields import Schema
from scouting_sr.schemas.values import slot


class ResidualsDeclaration(Targets):
    """The declared fields of `Residuals`, without its behaviour. The model and the report depend only on this."""

    match: Annotated[Matcher, slot(Matcher)]
    """How each online object finds its offline partner."""
    offline_selection: str | None = None
    """Offline objects that fail it are not matched. A cut on a target biases the correction near it."""
    scale: str | None = "pt"
    """The object's main momentum or energy, whose response is reported. An object beyond the training range of this
    field is corrected like one at the edge of that range."""
    time_steps: int = Field(1, ge=0, le=1024)
    """The network learns curves in time that follow a drift of the momenta and energies. This is the largest number
    of time bins that they may have. Raise it for a type whose calibration jumps.
    With 0 the time is an input like any other."""
    mirrors: dict[str, str] = Field(default_factory=dict)
    """Symmetries of the detector: the name of each reflection, and the field that is made positive by reflecting,
    such as eta. A field that changes sign under a reflection names it in its setting `odd`. The main network sees
    only the reflected objects, and a later phase of training learns what breaks the symmetry."""
    checks: dict[str, Annotated[EventCheck, slot(EventCheck)]] = Field(default_factory=dict)
    """Quantities of whole events, such as a pair mass, that the report compares before and after the correction."""
    reflect_phi: bool = False
    """Whether training also shows each cloud reflected in phi, with its charges exchanged. It is for a type that has no
    mirror in phi. Every field that changes sign must say so with `odd`, so a layout's extra inputs turn it off."""
    region_targets: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """For a region of the object type, the targets that its loss in the report covers. By default it covers all."""

    def check(self, fields: Schema) -> None:
        """Raise ValueError if the settings do not fit an object with these fields."""
        self._check_fields_exist(fields)
        self._check_field_properties(fields)
        self._check_outputs(fields)
        if self.reflect_phi and ("phi" in self.mirrors or not self.mirrors):
            raise ValueError("reflect_phi needs a mirror, which hides the azimuth from the network, but none in phi")
        for region, names in self.region_targets.items():
            for name in names:
                check_names(f"region_targets of '{region}'", f"`{name}`", self.targets)
        check_names("the offline selection", self.offline_selection, fields)

    def _check_fields_exist(self, fields: Schema) -> None:
        names_by_role: dict[str, Iterable[str]] = {
            "target": self.targets,
            "derived output": self.derived,
            "matching field": self.match.fields(),
            "field of a mirror": self.mirrors.values(),
            "field of a check": [name for check in self.checks.values() for name in check.fields()],
            "scale": [self.scale] if self.scale else [],
        }
        for role, names in names_by_role.items():
            for name in names:
                if name not in fields:
                    hint = suggest(name, fields)
                    raise ValueError(f"the {role} '{name}' is not a field.{hint} Declare it, or remove it")

    def _check_field_properties(self, fields: Schema) -> None:
        """Check that the fields for matching, the scale and the mirrors are declared as those roles need."""
        for name in [*self.match.fields(), self.scale]:
            if name and not fields[name].required:
                raise ValueError(f"'{name}' is needed for every object; declare it with required=True")
        if self.scale:
            lower_bound = fields[self.scale].gt
            if lower_bound is None or lower_bound < 0:
                raise ValueError(f"the scale '{self.scale}' must be positive; declare it with gt=0, or set scale=None")
        for mirror, name in self.mirrors.items():
            if fields[name].odd != mirror:
                raise ValueError(f"the mirror '{mirror}' must flip '{name}'; declare that with odd=\"{mirror}\"")

    def _check_outputs(self, fields: Schema) -> None:
        """Check the names of the outputs, their groups, and the formulas of the derived ones."""
        outputs = [*self.targets, *self.derived]
        for name in outputs:
            if name + ERROR in outputs:
                raise ValueError(f"'{name}{ERROR}' is the name of the uncertainty of '{name}'; rename that output")
        grouped = [name for group in (*self.together, self.shares) for name in group]
        for name in grouped:
            if name not in self.targets or grouped.count(name) > 1:
                raise ValueError(f"'{name}' in `together` or `shares` must be a target, and in one group only")
        variables = [*fields, *(ONLINE + field for field in fields)]
        for name, formula in self.derived.items():
            if name in self.targets:
                raise ValueError(f"'{name}' is both a target and a derived output; keep one")
            check_names(f"the derived output '{name}'", formula, variables)
