"""Synthetic inputs for a model's self-test. `train` stores them with their outputs, which are checked at every load.

A model may be published while the collaboration's data must stay private, so no real object is stored. Each column is
drawn independently from a few quantiles of its real distribution, which keeps the inputs in the range where the network
is sensitive.

A batch has a table of objects, and child tables, such as particles, whose rows each belong to one row of a parent
table.
"""

import numpy as np

from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Table, offsets_of

REFERENCE_OBJECTS = 7
_QUANTILES = np.linspace(0.02, 0.98, 13)
"""The quantiles that are drawn between. The minimum and maximum are left out, since each is a real object's value."""
_MAX_WIDTH_RATIO = 0.5
"""A child's field is drawn relative to its parent's if the difference has less than this fraction of its spread."""


def synthetic_reference(sample: Batch) -> Batch:
    """Return a few invented objects with the tables, columns and types of `sample`."""
    rng = np.random.default_rng(0)
    invented: dict[str, Table] = {}
    for name, table in sample.inputs.items():
        if name == OBJECTS:
            columns = {field: _draw(rng, values, REFERENCE_OBJECTS) for field, values in table.columns.items()}
            invented[name] = Table(columns)
        else:
            parent = table.parent or OBJECTS
            invented[name] = _draw_children(rng, table, sample.inputs[parent], invented[parent])
    return Batch(invented)


def _draw_children(rng: np.random.Generator, children: Table, parents: Table, invented_parents: Table) -> Table:
    """Invent the rows, such as particles, that belong to each invented parent."""
    counts = _draw(rng, np.diff(children.offsets), invented_parents.size)
    owners = np.repeat(np.arange(invented_parents.size), counts)
    real_owners = children.owners
    columns = {}
    for field, values in children.columns.items():
        columns[field] = _draw(rng, values, len(owners))
        if field not in parents or values.dtype.kind != "f" or not len(owners):
            continue
        # A particle's eta and phi lie close to its object's. The network reads the difference, so that is drawn.
        difference = values - parents[field][real_owners]
        if not np.isfinite(difference).all():
            continue
        if _interquartile_range(difference) < _MAX_WIDTH_RATIO * _interquartile_range(values):
            near_parent = invented_parents[field][owners] + _draw(rng, difference, len(owners))
            columns[field] = near_parent.astype(values.dtype)
    return Table(columns, offsets_of(counts), children.parent)


def _draw(rng: np.random.Generator, values: Array, size: int) -> Array:
    """Draw numbers between the quantiles of `values`. Integers stay integers, and the fraction of NaN is kept."""
    finite = values[np.isfinite(values)].astype(np.float64)
    if not len(finite):
        return np.full(size, np.nan, values.dtype) if size else values[:0]
    levels = rng.uniform(_QUANTILES[0], _QUANTILES[-1], size)
    drawn = np.interp(levels, _QUANTILES, np.quantile(finite, _QUANTILES))
    if np.array_equal(finite, np.rint(finite)):
        drawn = np.rint(drawn)
    finite_fraction = len(finite) / len(values)
    drawn[rng.random(size) >= finite_fraction] = np.nan
    return np.asarray(drawn.astype(values.dtype))


def _interquartile_range(values: Array) -> float:
    lower, upper = np.quantile(values, [0.25, 0.75])
    return float(upper - lower)
