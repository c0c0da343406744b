"""Which fields are corrected, and the arithmetic that leads from corrected targets to physical outputs.

Functions with an argument `xp` work on numpy arrays or on torch tensors: `xp` is the module that the arrays belong to.

A field is one quantity of an object, such as its pt, and a target is a field that the network corrects. A derived
output is computed from the targets by a formula, whose variables are called its ingredients here. The network, the loss
and the report all use this arithmetic.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from scouting_sr.core.expressions import parse, wrap
from scouting_sr.core.interfaces.parts import ResidualTransform
from scouting_sr.core.interfaces.tables import Columns
from scouting_sr.schemas import limits
from scouting_sr.schemas.fields import FieldSpec
from scouting_sr.schemas.values import Part, slot

ONLINE = "online."
"""In the formula of a derived output, `online.NAME` reads the uncorrected value of a field."""


class Targets(Part):
    """The fields that the network corrects (targets), and the outputs that are computed from them."""

    targets: dict[str, Annotated[ResidualTransform, slot(ResidualTransform)]] = Field(
        min_length=1, max_length=limits.TARGETS
    )
    """For each field to correct, the transform f in its residual f(value) - f(offline value)."""
    derived: dict[str, str] = Field(default_factory=dict)
    """Formulas of outputs that are computed from the corrected targets. `online.NAME` reads an uncorrected field."""
    together: tuple[tuple[str, ...], ...] = ()
    """Groups of targets that are either all corrected or all left at their online values."""
    shares: tuple[str, ...] = ()
    """Targets that are fractions of one whole, so that their sum cannot exceed 1. They are also a `together` group."""

    def groups(self, names: Sequence[str]) -> list[list[str]]:
        """Split the named targets into the groups that are corrected as one. Most groups have a single target."""
        declared = [[name for name in group if name in names] for group in (*self.together, self.shares)]
        single = [[name] for name in names if not any(name in group for group in declared)]
        return [group for group in declared if group] + single

    def residuals(
        self, names: Sequence[str], values: Mapping[str, Any], offline: Mapping[str, Any], xp: Any = np
    ) -> Any:
        """Return the residuals of the named targets as (objects, targets), with NaN where either side is missing."""
        if not names:
            n_objects = len(next(iter(values.values())))
            return np.zeros((n_objects, 0), np.float32)
        return xp.stack([self.targets[name].residual(values[name], offline[name], xp) for name in names], 1)

    def outputs(self, available: Collection[str]) -> list[str]:
        """Return the targets and the derived outputs that are written for objects with these online fields."""
        return [name for name in [*self.targets, *self.derived] if name in available]

    def fields_read(self, available: Collection[str]) -> list[str]:
        """Return the names of the available online fields that `physical_outputs` reads."""
        in_formulas = [name.removeprefix(ONLINE) for text in self.derived.values() for name in parse(text).names]
        return [name for name in dict.fromkeys([*self.outputs(available), *in_formulas]) if name in available]

    def targets_of(self, output: str) -> list[str]:
        """Return the targets that determine an output: the output itself, or those in its formula."""
        ingredients = parse(self.derived[output]).names if output in self.derived else ()
        return [name for name in (output, *ingredients) if name in self.targets]

    def physical_outputs(self, online: Mapping[str, Any], corrected: Mapping[str, Any], xp: Any) -> Columns:
        """Return all outputs: the targets within their physical bounds, and the outputs derived from them.

        Args:
            online: the online fields.
            corrected: the corrected values of some targets. An output that depends on none keeps its online value.
            xp: numpy or torch.
        """
        outputs = {
            name: transform.physical(corrected.get(name, online[name]), xp)
            for name, transform in self.targets.items()
            if name in online
        }
        if any(name in corrected for name in self.shares):
            outputs |= self._normalised_shares(outputs, xp)
        return outputs | self._derived_outputs(online, outputs, corrected, xp)

    def _normalised_shares(self, outputs: Columns, xp: Any) -> Columns:
        """Return the shares, scaled down in each object whose sum exceeds 1."""
        names = [name for name in self.shares if name in outputs]
        total = sum(xp.where(xp.isnan(outputs[name]), 0.0, outputs[name]) for name in names)
        divisor = xp.clip(total, 1.0, None)
        return {name: outputs[name] / divisor for name in names}

    def _derived_outputs(
        self, online: Mapping[str, Any], targets: Columns, corrected: Collection[str], xp: Any
    ) -> Columns:
        """Evaluate the formulas in order, so that each can read the results of earlier ones."""
        variables = {**online, **{ONLINE + name: column for name, column in online.items()}, **targets}
        changed = set(corrected)
        names = [name for name in self.derived if name in online]
        for name in names:
            formula = parse(self.derived[name])
            is_computable = all(ingredient in variables for ingredient in formula.names)
            if is_computable and changed.intersection(formula.names):
                result = formula(variables, xp)
                variables[name] = xp.where(xp.isnan(result), online[name], result)
                changed.add(name)
        return {name: variables[name] for name in names}

    def left_uncorrected(self, online: Columns, corrected: Collection[str], outputs: Columns, xp: Any) -> Columns:
        """Return for each output the mask of the objects in which it, or an ingredient of its correction, is missing.

        Args:
            online: the online fields.
            corrected: the names of the targets that were corrected.
            outputs: the result of `physical_outputs`.
            xp: numpy or torch.
        """
        masks = {name: xp.isnan(column) for name, column in outputs.items()}
        changed = set(corrected)
        for name, text in self.derived.items():
            ingredients = parse(text).names
            if name not in outputs or not changed.intersection(ingredients):
                continue
            changed.add(name)
            for ingredient in ingredients:
                field = ingredient.removeprefix(ONLINE)
                if ingredient in masks:
                    masks[name] = masks[name] | masks[ingredient]
                elif field in online:
                    masks[name] = masks[name] | xp.isnan(online[field])
        return masks


def error(spec: FieldSpec, value: Any, offline: Any, xp: Any = np) -> Any:
    """Return the value minus the offline value, in the field's unit. A difference of azimuths is wrapped to ±pi."""
    difference = value - offline
    return wrap(difference, xp) if spec.is_azimuth else difference


def error_unit(spec: FieldSpec, value: Any, xp: Any = np) -> Any:
    """Return what a field's error is roughly proportional to: 1 + |value| for a momentum or an energy, and else 1."""
    return 1 + xp.abs(value) if spec.scales_with_momentum else xp.ones_like(value)
