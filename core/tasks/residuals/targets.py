"""What is corrected, and the arithmetic between a network's output and physical values."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from scouting_sr.core.expressions import parse, wrap
from scouting_sr.core.interfaces.parts import ResidualTransform
from scouting_sr.core.interfaces.tables import Array, Columns
from scouting_sr.schemas import limits
from scouting_sr.schemas.fields import FieldSpec
from scouting_sr.schemas.values import Part, slot

ONLINE = "online."


class Targets(Part):
    targets: dict[str, Annotated[ResidualTransform, slot(ResidualTransform)]] = Field(
        min_length=1, max_length=limits.TARGETS
    )
    derived: dict[str, str] = Field(default_factory=dict)
    """Outputs computed from the corrected targets. `online.NAME` reads an uncorrected field."""
    together: tuple[tuple[str, ...], ...] = ()
    """Groups of targets that are corrected, or passed through, as one."""
    shares: tuple[str, ...] = ()
    """Fractions whose sum cannot pass 1."""

    def groups(self, names: Sequence[str]) -> list[list[str]]:
        joined = [[name for name in group if name in names] for group in (*self.together, self.shares)]
        alone = [[name] for name in names if not any(name in group for group in joined)]
        return [group for group in joined if group] + alone

    def residuals(
        self, names: Sequence[str], values: Mapping[str, Any], offline: Mapping[str, Any], xp: Any = np
    ) -> Any:
        """(objects, targets); NaN where either side is missing."""
        columns = [self.targets[name].residual(values[name], offline[name], xp) for name in names]
        return xp.stack(columns, 1) if columns else np.zeros((len(next(iter(values.values()))), 0), np.float32)

    def outputs(self, available: Collection[str]) -> list[str]:
        """The columns written for objects with these online fields."""
        return [name for name in [*self.targets, *self.derived] if name in available]

    def needs(self, available: Collection[str]) -> list[str]:
        """The online fields that `finish` reads."""
        read = [name.removeprefix(ONLINE) for text in self.derived.values() for name in parse(text).names]
        return [name for name in dict.fromkeys([*self.outputs(available), *read]) if name in available]

    def behind(self, output: str) -> list[str]:
        """The targets that an output is, or is derived from."""
        return [name for name in (output, *parse(self.derived.get(output, "1")).names) if name in self.targets]

    def finish(self, online: Mapping[str, Any], corrected: Mapping[str, Any], xp: Any) -> Columns:
        """Physical outputs. Whatever no correction reaches keeps its online value."""
        values = {n: t.physical(corrected.get(n, online[n]), xp) for n, t in self.targets.items() if n in online}
        if any(name in corrected for name in self.shares):
            shares = [name for name in self.shares if name in values]
            total = xp.clip(sum(xp.where(xp.isnan(values[name]), 0.0, values[name]) for name in shares), 1.0, None)
            values |= {name: values[name] / total for name in shares}
        known = {**online, **{ONLINE + name: column for name, column in online.items()}, **values}
        changed = set(corrected)
        for name in (name for name in self.derived if name in online):
            formula = parse(self.derived[name])
            if changed & {*formula.names} and known.keys() >= {*formula.names}:
                computed = formula(known, xp)
                known[name] = xp.where(xp.isnan(computed), online[name], computed)
                changed.add(name)
            values[name] = known[name]
        return values

    def left_uncorrected(self, online: Columns, corrected: Collection[str], values: Columns, xp: Any) -> Columns:
        """For each output of `finish`, the objects in which it is missing, or a corrected ingredient of it is."""
        lacking = {name: xp.isnan(column) for name, column in values.items()}
        changed = set(corrected)
        for name in (name for name in self.derived if name in values):
            ingredients = parse(self.derived[name]).names
            if not changed.intersection(ingredients):
                continue
            changed.add(name)
            for ingredient in ingredients:
                field = ingredient.removeprefix(ONLINE)
                if ingredient in lacking:
                    lacking[name] = lacking[name] | lacking[ingredient]
                elif field in online:
                    lacking[name] = lacking[name] | xp.isnan(online[field])
        return lacking


def finite(values: Array) -> Array:
    return values[np.isfinite(values)]


def error(spec: FieldSpec, value: Any, offline: Any, xp: Any = np) -> Any:
    """In the field's own unit, and the short way round for an azimuth."""
    return wrap(value - offline, xp) if spec.is_azimuth else value - offline


def error_unit(spec: FieldSpec, value: Any, xp: Any = np) -> Any:
    """What a field's error grows in proportion to."""
    return 1 + xp.abs(value) if spec.scales_with_momentum else xp.ones_like(value)
