"""The assertions of `sr plugin check`, which `Trial` calls. Each `check_` function raises if a plugin breaks a rule.

A declaration is the plugin's `ObjectType`, and its parts are the components that it lists, such as the matcher. Events
are held as named tables (objects, particles, ...), each with flat columns and `offsets` that mark where each event
starts; `owners` gives each row's event. A finaliser is an optional part that adjusts the network's outputs across a
whole event. A target is a quantity that the model corrects, and its residual is the online-offline difference that is
learned.
"""

import importlib.util
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.parts import ResidualTransform
from scouting_sr.core.interfaces.tables import CORRECTED, OBJECTS, Batch, Columns, Events, concatenate
from scouting_sr.core.io.columns import Chunk, Column
from scouting_sr.core.model.model import Model
from scouting_sr.core.nn.inference import agree
from scouting_sr.schemas.values import Value

_INVERSE_TOLERANCE = 1e-6
_SCRAMBLING_NOISE = 0.002
"""The relative Gaussian noise that `scrambled` adds. It is small enough that most objects stay matched."""

_ROW_BITS = 20
"""The bits kept for an object's row within its event, when entry and row are packed into one integer."""

_OBJECTS_PREDICTED_ALONE = 40
_MIN_LOSS_DECREASE = 0.03
"""The fraction by which a short training must lower the validation loss."""

_COLUMN_TOLERANCE = 1e-4
_MAX_DIFFERING_FRACTION = 1e-3
"""The fraction of values that may exceed the tolerance, since rounding can move a value across a cut."""


class CheckFailedError(AssertionError):
    """A plugin breaks one of the rules."""


def require(condition: object, problem: str) -> None:
    """Fail the check with this message unless the condition holds."""
    if not condition:
        raise CheckFailedError(problem)


def check_survives_storing(declaration: ObjectType) -> None:
    """Check that a declaration is the same after a model has stored and restored it."""
    stored = declaration.stored()
    restored = ObjectType(**stored)
    for name in stored:
        problem = f"'{name}' is not the same after being stored in a model. Keep all of a part's state in its fields."
        require(getattr(restored, name) == getattr(declaration, name), problem)


def check_transforms_invert(declaration: ObjectType, pairs: Batch) -> None:
    """Check in numpy and torch that shifting each online target by its residual gives the offline value."""
    for name, transform in _residual_transforms(declaration.task):
        online = pairs.objects.columns.get(name)
        offline = pairs.labels.get(OBJECTS, {}).get(name)
        if online is None or offline is None:
            continue
        for xp in (np, torch):
            start = xp.asarray(online.astype(np.float64))
            goal = xp.asarray(offline.astype(np.float64))
            reached = transform.shift(start, transform.residual(goal, start, xp), xp)
            miss = np.asarray(transform.residual(reached, goal, xp))
            worst = np.nanmax(np.abs(miss), initial=0)
            keeps_nans = np.array_equal(np.isnan(miss), np.isnan(online + offline))
            problem = f"In {xp.__name__}, shift does not invert residual for '{name}': it misses by up to {worst:.2g}."
            require(worst < _INVERSE_TOLERANCE and keeps_nans, problem)


def _residual_transforms(value: Any, name: str = "") -> Iterator[tuple[str, ResidualTransform]]:
    """Yield every residual transform within a part, at any depth, with the key that it is stored under."""
    if isinstance(value, ResidualTransform):
        yield name, value
    elif isinstance(value, Value | dict):
        for key, inner in dict(value).items():
            yield from _residual_transforms(inner, key)


def scrambled(chunk: Chunk, branches: set[str]) -> dict[str, Column]:
    """Return a chunk's columns, with a little noise on the floats of these branches, and their integers shuffled."""
    rng = np.random.default_rng(0)
    columns = dict(chunk.columns)
    for name in sorted(branches):
        values, offsets = columns[name]
        if values.dtype.kind == "f":
            changed = values * (1 + _SCRAMBLING_NOISE * rng.standard_normal(len(values)))
        else:
            changed = rng.permutation(values)
        columns[name] = Column(changed.astype(values.dtype), offsets)
    return columns


def check_same_inputs(original: Batch, changed: Batch) -> None:
    """Check that the objects which are paired both before and after scrambling have the same inputs."""
    keys = [(batch.meta["entry"] << _ROW_BITS) | batch.meta["row"] for batch in (original, changed)]
    _, original_rows, changed_rows = np.intersect1d(*keys, return_indices=True)
    require(len(original_rows), f"No object stays paired when the offline values change by {_SCRAMBLING_NOISE:.1%}.")
    before = original.take(original_rows).inputs
    after = changed.take(changed_rows).inputs
    for table in before:
        for name, values in before[table].columns.items():
            same = np.array_equal(values, after[table][name], equal_nan=True)
            require(same, f"The input {table}.{name} changes with the offline values. Only online ones may be inputs.")


def check_ignores_particle_order(model: Model, events: Events) -> None:
    """Check that the outputs stay the same when the particles of each event are reversed."""
    reversed_events = _with_particles_reversed(model.declaration, events)
    original = model.correct_events(events)[OBJECTS].columns
    after_reversal = model.correct_events(reversed_events)[OBJECTS].columns
    cause = "the order of the particles"
    if model.declaration.finalise:
        # A finaliser's integer outputs may be indices of particles, which rightly change. Compare only the floats.
        floats = {name: values for name, values in original.items() if values.dtype.kind == "f"}
        require_same_columns(floats, after_reversal, cause)
    else:
        require_same_predictions(model, original, after_reversal, cause)


def _with_particles_reversed(declaration: ObjectType, events: Events) -> Events:
    """Reverse the order of the particles within each event, and update the fields that hold indices of particles."""
    schemas = declaration.online_tables()
    to_reverse = events.keys() - _event_and_object_tables(events, "online")
    result = {}
    for name, table in events.items():
        columns = dict(table.columns)
        for field, spec in schemas.get(name, {}).items():
            # `row_of` names the table that an index field points into.
            if spec.row_of in to_reverse and field in columns:
                last_row = np.diff(events[str(spec.row_of)].offsets)[table.owners] - 1
                columns[field] = (last_row - columns[field]).astype(np.float32)
        if name in to_reverse:
            first_plus_last = table.offsets[:-1] + table.offsets[1:] - 1
            opposite_row = first_plus_last[table.owners] - np.arange(table.size)
            columns = {field: values[opposite_row] for field, values in columns.items()}
        result[name] = replace(table, columns=columns)
    return result


def _event_and_object_tables(events: Events, objects: str) -> set[str]:
    """Return "event", the table named `objects`, and the tables that have a row for each of its rows."""
    names = {"event"}
    if objects in events:
        for name, table in events.items():
            if np.array_equal(table.offsets, events[objects].offsets) and not name.startswith(CORRECTED):
                names.add(name)
    return names


def check_ignores_rest_of_batch(model: Model, pairs: Batch) -> None:
    """Check that objects get the same outputs one at a time as in a large batch."""
    n_objects = min(_OBJECTS_PREDICTED_ALONE, len(pairs))
    single_objects = pairs.take(slice(0, n_objects)).pieces(1)
    alone = concatenate([model.predict(single) for single in single_objects])
    together = {name: values[: len(alone[name])] for name, values in model.predict(pairs).items()}
    require_same_predictions(model, alone, together, "the other objects in the batch")


def check_empty_events(model: Model, events: Events) -> None:
    """Check that events without particles, and events without objects, give no error and no NaN."""
    declaration = model.declaration
    # The anchor is the type's main table: the online objects, or the rows that they are built from.
    cases = {"no particles": _emptied(events, keep=_event_and_object_tables(events, declaration.anchor))}
    if not declaration.one_per_event:
        cases["no objects"] = _emptied(events, keep={"event"})
    for case, tables in cases.items():
        outputs = model.correct_events(tables)[OBJECTS]
        for name in outputs.columns:
            corrected_values = outputs[name][outputs["corrected"]]
            require(np.isfinite(corrected_values).all(), f"In events with {case}, '{name}' is not finite.")


def _emptied(events: Events, keep: set[str]) -> Events:
    """Return the events with no rows in any table but those to keep."""
    return {name: table if name in keep else table.where(np.zeros(table.size, bool)) for name, table in events.items()}


def check_loss_falls(model: Model) -> None:
    """Check that the first phase of training has lowered the validation loss from that of the untrained model."""
    history = model.manifest.history
    phases = history["phase"]
    losses = [1.0]  # Without any training, only the loss of uncorrected objects is known, which is 1.
    if phases:
        n_in_first_phase = phases.count(phases[0])
        losses = history["validation"][:n_in_first_phase]
    initial = losses[0]
    best = min(losses)
    require(
        best < initial - _MIN_LOSS_DECREASE * abs(initial),
        f"A short training takes the validation loss only from {initial:.3f} to {best:.3f}. "
        "Do the inputs say anything about the simulated errors?",
    )


def check_onnx_export(model: Model, *, may_be_untranslatable: bool) -> str | None:
    """Check that the model's ONNX graph gives the model's outputs. Return a note if that could not be tried.

    Args:
        model: the trained model.
        may_be_untranslatable: whether it may use operations that ONNX lacks, as a user's backbone may.
    """
    from scouting_sr.core.model.onnx import EXTRAS, check_onnx, to_onnx

    if not all(map(importlib.util.find_spec, EXTRAS)):
        return "ONNX was not tried: the onnx extra is not installed."
    try:
        graph = to_onnx(model)
    except Exception as error:  # The exporter runs the plugin's code, and raises errors of many classes.
        if not may_be_untranslatable:
            raise
        return f"ONNX was not tried: sr export cannot translate this backbone ({type(error).__name__})."
    check_onnx(model, graph)
    return None


def require_same_columns(first: Columns, second: Columns, cause: str) -> None:
    """Fail unless the columns are equal up to rounding. `cause` says what differed between the two evaluations."""
    for name, values in first.items():
        require(len(values) == len(second[name]), f"The number of objects depends on {cause}.")
        is_close = np.isclose(values, second[name], rtol=_COLUMN_TOLERANCE, atol=_COLUMN_TOLERANCE, equal_nan=True)
        n_differing = np.count_nonzero(~is_close)
        require(n_differing <= _MAX_DIFFERING_FRACTION * len(values), f"The output '{name}' depends on {cause}.")


def require_same_predictions(model: Model, first: Columns, second: Columns, cause: str) -> None:
    """Fail unless two sets of predictions agree, in units of each target's spread. `cause` says what differed."""
    differences = model.predictor.disagreement(first, second)
    largest = differences.max(initial=0)
    require(agree(differences), f"The outputs depend on {cause}, by up to {largest:.2g} of a target's spread.")
