"""What every plugin must get right, tried on its own simulated events."""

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

_ALONE = 40


class CheckFailedError(AssertionError):
    """A plugin breaks one of the rules."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise CheckFailedError(problem)


def check_stored(declaration: ObjectType) -> None:
    restored = ObjectType(**declaration.stored())
    for name in declaration.stored():
        problem = f"'{name}' is not the same after being stored in a model. Keep all of a part's state in its fields."
        require(getattr(restored, name) == getattr(declaration, name), problem)


def check_inverses(declaration: ObjectType, batch: Batch) -> None:
    for name, transform in _residual_transforms(declaration.task):
        online, offline = batch.objects.columns.get(name), batch.labels.get(OBJECTS, {}).get(name)
        if online is None or offline is None:
            continue
        for xp in (np, torch):
            start, goal = (xp.asarray(values.astype(np.float64)) for values in (online, offline))
            step = transform.residual(goal, start, xp)
            missed = np.asarray(transform.residual(transform.shift(start, step, xp), goal, xp))
            worst = np.nanmax(np.abs(missed), initial=0)
            problem = f"In {xp.__name__}, shift does not invert residual for '{name}': it misses by up to {worst:.2g}."
            require(worst < 1e-6 and np.array_equal(np.isnan(missed), np.isnan(online + offline)), problem)


def _residual_transforms(value: Any, name: str = "") -> Iterator[tuple[str, ResidualTransform]]:
    if isinstance(value, ResidualTransform):
        yield name, value
    elif isinstance(value, Value | dict):
        for key, inner in dict(value).items():
            yield from _residual_transforms(inner, key)


def scrambled(chunk: Chunk, branches: set[str]) -> dict[str, Column]:
    """Every value of these branches changes, by so little that most objects stay matched."""
    rng, columns = np.random.default_rng(0), dict(chunk.columns)
    for name in branches:
        values, offsets = columns[name]
        noisy = (
            values * (1 + 0.002 * rng.standard_normal(len(values)))
            if values.dtype.kind == "f"
            else rng.permutation(values)
        )
        columns[name] = Column(noisy.astype(values.dtype), offsets)
    return columns


def check_same_inputs(first: Batch, second: Batch) -> None:
    keys = [batch.meta["entry"] << 20 | batch.meta["row"] for batch in (first, second)]
    _, ours, theirs = np.intersect1d(*keys, return_indices=True)
    require(len(ours), "No object stays paired when the offline values change by 0.2%.")
    first, second = first.take(ours), second.take(theirs)
    for table in first.inputs:
        for name, values in first.inputs[table].columns.items():
            same = np.array_equal(values, second.inputs[table][name], equal_nan=True)
            require(same, f"The input {table}.{name} changes with the offline values. Only online ones may be inputs.")


def _per_object(events: Events, own: str) -> set[str]:
    """The event, the table `own`, and those that go with it row by row."""
    offsets = events[own].offsets if own in events else ()
    return {
        "event",
        *(
            name
            for name, table in events.items()
            if np.array_equal(table.offsets, offsets) and not name.startswith(CORRECTED)
        ),
    }


def check_order(model: Model, events: Events) -> None:
    """Every table but the objects' own is reversed within each event, and indices into it follow."""
    schemas, turned = model.declaration.online_tables(), {}
    fixed = _per_object(events, "online")
    for name, table in events.items():
        columns = dict(table.columns)
        for field, spec in schemas.get(name, {}).items():
            if spec.row_of in events.keys() - fixed and field in columns:
                columns[field] = (np.diff(events[str(spec.row_of)].offsets)[table.owners] - 1 - columns[field]).astype(
                    np.float32
                )
        mirror = (table.offsets[:-1] + table.offsets[1:] - 1)[table.owners] - np.arange(table.size)
        turned[name] = replace(table, columns={f: v if name in fixed else v[mirror] for f, v in columns.items()})
    ours, theirs = (model.correct_events(tables)[OBJECTS].columns for tables in (events, turned))
    if model.declaration.finalise:  # Its integers may be rows of the reversed tables.
        same_written({k: v for k, v in ours.items() if v.dtype.kind == "f"}, theirs, "the order of the particles")
    else:
        same_outputs(model, ours, theirs, "the order of the particles")


def check_companions(model: Model, batch: Batch) -> None:
    alone = concatenate([model.predict(one) for one in batch.take(slice(0, min(_ALONE, len(batch)))).pieces(1)])
    together = {name: values[: len(alone[name])] for name, values in model.predict(batch).items()}
    same_outputs(model, alone, together, "the other objects in the batch")


def check_empty(model: Model, events: Events) -> None:
    def emptied(kept: set[str]) -> Events:
        return {
            name: table if name in kept else table.where(np.zeros(table.size, bool)) for name, table in events.items()
        }

    declaration = model.declaration
    cases = {"no particles": emptied(_per_object(events, declaration.anchor))}
    if not declaration.one_per_event:
        cases["no objects"] = emptied({"event"})
    for case, tables in cases.items():
        outputs = model.correct_events(tables)[OBJECTS]
        for name in outputs.columns:
            require(
                np.isfinite(outputs[name][outputs["corrected"]]).all(),
                f"In events with {case}, '{name}' is not finite.",
            )


def check_learns(model: Model) -> None:
    history = model.manifest.history
    losses = history["validation"][: history["phase"].count(history["phase"][0])] if history["phase"] else [1.0]
    problem = f"A short training takes the validation loss only from {losses[0]:.3f} to {min(losses):.3f}."
    require(
        min(losses) < losses[0] - 0.03 * abs(losses[0]),
        f"{problem} Do the inputs say anything about the simulated errors?",
    )


def check_export(model: Model) -> str | None:
    from scouting_sr.core.model.onnx import EXTRAS, check_onnx, to_onnx

    if not all(map(importlib.util.find_spec, EXTRAS)):
        return "ONNX was not tried: the onnx extra is not installed."
    check_onnx(model, to_onnx(model))
    return None


def same_written(ours: Columns, theirs: Columns, cause: str) -> None:
    for name, values in ours.items():
        require(len(values) == len(theirs[name]), f"The number of objects depends on {cause}.")
        differ = ~np.isclose(values, theirs[name], rtol=1e-4, atol=1e-4, equal_nan=True)
        require(differ.sum() <= 1e-3 * len(values), f"The output '{name}' depends on {cause}.")


def same_outputs(model: Model, ours: Columns, theirs: Columns, cause: str) -> None:
    apart = model.predictor.disagreement(ours, theirs)
    require(agree(apart), f"The outputs depend on {cause}, by up to {apart.max(initial=0):.2g} of a target's spread.")
