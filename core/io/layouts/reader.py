"""Evaluating a binding on a chunk, and validating each column against its field."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from scouting_sr.core.expressions import Expression, parse
from scouting_sr.core.interfaces.event import TRIGGER
from scouting_sr.core.interfaces.object_type import EXTRA, ObjectType
from scouting_sr.core.interfaces.parts import CheckedCloud, Rule
from scouting_sr.core.interfaces.tables import Array, Events, Flag, Table, usable
from scouting_sr.core.io.columns import Chunk
from scouting_sr.core.io.layouts.binder import ROW_INDEX, branches_read
from scouting_sr.core.io.layouts.units import ExpectedSizes, unit_problems
from scouting_sr.schemas import limits
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.fields import LARGEST, FieldSpec, Schema
from scouting_sr.schemas.tally import EXAMPLES, FieldTally, Tallies
from scouting_sr.schemas.units import added, magnitudes_of

_PATH = FieldSpec(description="Whether the trigger path fired")


class EventReader:
    """Turns chunks into tables, and keeps a tally of what was wrong in them.

    A bad optional value becomes NaN and its row gets BAD_INPUT. A bad required value stays as it is and its row gets
    INVALID. A row that fails `where`, or whose required value is marked as missing, gets NOT_SELECTED.
    """

    def __init__(self, declaration: ObjectType, binding: Binding, *, measure_units: bool = True) -> None:
        """`measure_units` histograms the size of each field, which is wasted on a few events."""
        self.binding = binding
        self._declaration = declaration
        self._measure_units = measure_units
        self.schemas: dict[str, Schema] = declaration.online_tables() | declaration.truth_tables()
        self.schemas[declaration.anchor] = {**self.schemas[declaration.anchor], **dict.fromkeys(binding.extras, EXTRA)}
        paths = [name for name in binding.tables["event"].read if name.startswith(TRIGGER)]
        self.schemas["event"] = {**self.schemas["event"], **dict.fromkeys(paths, _PATH)}
        self.branches = branches_read(binding)
        self.tallies: Tallies = {}
        # A reading of some tables or fields only, such as for an index, has nothing to hold against the rules.
        whole = all(
            name in binding.tables and field in binding.tables[name].fields
            for name, schema in declaration.online_tables().items()
            for field, spec in schema.items()
            if spec.required
        )
        read = {f"{name}.{field}" for name, table in binding.tables.items() for field in table.read}
        judged = [(rule, rule.about()[0]) for rule in declaration.rules]
        truth = tuple(f"{name}." for name in declaration.truth_tables())
        self._rules = [rule for rule, key in judged if key in read and (whole or key.startswith(truth))]
        self._cloud_rules: Sequence[Rule] = ()
        if isinstance(declaration.cloud, CheckedCloud):
            offered = declaration.cloud.rules(binding.geometry.cloud_radius)
            self._cloud_rules = [rule for rule in offered if rule.about()[0] in read]
        self._rules += self._cloud_rules

    def read(self, chunk: Chunk) -> Events:
        events: Events = {}
        for name in self.binding.tables:
            events[name] = self._table(name, chunk, events)
        for rule in self._rules:
            key = rule.about()[0]
            table = events[key.partition(".")[0]]
            rows = np.flatnonzero(rule.broken(events) & usable(table))
            table["flags"][rows] |= Flag.BAD_INPUT.value
            entries = _entries(chunk, table.offsets, rows)
            self.tallies[key].add(FieldTally(inconsistent=len(rows), first_entries=entries))
        return events

    def spec(self, key: str) -> FieldSpec:
        table, _, name = key.partition(".")
        return self.schemas[table][name]

    def inconsistencies(self, fraction: float = 0.0, least: int = 1) -> list[str]:
        """Describe the rules that more than this share of the rows break, and at least `least` rows.

        A wrong cloud cannot be put down to a few bad rows, so for its rules the share is never above the usual limit.
        """
        found = []
        for rule in self._rules:
            key, wrong = rule.about()
            allowed = min(fraction, limits.INVALID_FRACTION) if rule in self._cloud_rules else fraction
            tally = self.tallies.get(key)
            if tally and tally.inconsistent >= least and tally.inconsistent > allowed * tally.values:
                entries = ", ".join(map(str, tally.first_entries))
                found.append(
                    f"{tally.inconsistent:,} of {tally.values:,} values of {key} {wrong}. First entries: {entries}."
                )
        return found

    def problems(
        self, file: str, fraction: float, least: int = 1, expected: ExpectedSizes | None = None
    ) -> list[DataError]:
        """Return the reasons to refuse the file, from all that has been read of it.

        Args:
            fraction: the share of a required field's values that may be invalid.
            least: fewer invalid values than this are no reason.
            expected: the sizes that the fields had in a model's training sample.
        """
        in_wrong_unit = dict(unit_problems(file, self._declaration, self.binding, self.tallies, expected))
        problems = list(in_wrong_unit.values())
        for key, tally in self.tallies.items():
            spec = self.spec(key)
            essential = spec.required or spec.row_of or key == "event.weight"
            too_many = tally.invalid >= least and tally.invalid > fraction * tally.values
            if essential and too_many and key not in in_wrong_unit:
                problems.append(self._too_many_invalid(file, key, fraction))
        remedy = "Check the layout's branches, indices and units, or leave other kinds of rows out with `where`."
        return problems + [DataError(f"{file}: {text}", remedy) for text in self.inconsistencies(fraction, least)]

    def _too_many_invalid(self, file: str, key: str, fraction: float) -> DataError:
        table, _, name = key.partition(".")
        spec, tally = self.spec(key), self.tallies[key]
        valid = f"a row of '{spec.row_of}' in the same event" if spec.row_of else f"{spec.range} {spec.unit}".strip()
        cause = (
            f"{file}: {tally.invalid:,} of {tally.values:,} values of {key} ({self.binding.tables[table].read[name]}) "
            f"are invalid, over {fraction:.0%}: {tally.non_finite:,} are not finite and {tally.out_of_range:,} are "
            f"outside the valid range, {valid}. First entries: {', '.join(map(str, tally.first_entries))}."
        )
        return DataError(cause, "Correct the layout, or leave placeholder rows out with its `where`.")

    def _table(self, table: str, chunk: Chunk, events: Events) -> Table:
        bound, schema = self.binding.tables[table], self.schemas[table]
        leading = [parse(text) for name, text in bound.read.items() if schema[name].required]
        rows = _Rows(chunk, self.binding.constants, leading, table)
        flags = np.zeros(rows.size, np.uint8)
        selected = None
        if bound.where:
            condition = rows.evaluate(parse(bound.where))
            selected = (condition != 0) & (condition == condition)
            flags[~selected] = Flag.NOT_SELECTED
        columns: dict[str, Array] = {}
        for name, spec in schema.items():
            if name in bound.read:
                tally = self.tallies.setdefault(f"{table}.{name}", FieldTally())
                expression = parse(bound.read[name])
                if spec.dtype == "uint64":
                    columns[name] = _identifier(
                        rows.evaluate(expression), spec, f"{chunk.source}: {name} ({expression.text})"
                    )
                    tally.values += rows.size
                else:
                    values = _held(rows.evaluate(expression), spec)
                    if self._measure_units and "int" not in spec.dtype:
                        sizes = magnitudes_of(values if selected is None else values[selected])
                        tally.magnitudes = added(tally.magnitudes, sizes)
                    columns[name] = _Check(rows, spec, tally, flags, selected).column(values, expression, events)
            elif name in bound.computed and spec.formula:
                columns[name] = _computed(spec, parse(spec.formula), columns, flags)
        return Table(columns | {"flags": flags}, rows.offsets)


class _Rows:
    """The rows of one table in a chunk: those of the first list among its leading branches, or one per event."""

    def __init__(self, chunk: Chunk, constants: Mapping[str, float], leading: list[Expression], table: str) -> None:
        self.chunk, self.constants, self.table = chunk, constants, table
        names = [name for expression in leading for name in expression.row_names if name in chunk.columns]
        self.lead = next((name for name in names if chunk.columns[name].offsets is not None), None)
        offsets = chunk.columns[self.lead].offsets if self.lead else None
        self.offsets: Array = np.arange(chunk.size + 1) if offsets is None else offsets
        self.size = int(self.offsets[-1])

    def evaluate(self, expression: Expression) -> Array:
        """A bare branch keeps its type. Arithmetic is done in 64 bits, so that small integers cannot wrap."""
        lookup = self._lookup if expression.is_name else lambda name: _widened(self._lookup(name))
        values = np.asarray(expression(lookup, np, self._reduce))
        return values if values.ndim else np.full(self.size, values)

    def finite_branches(self, expression: Expression) -> Array:
        finite = np.ones(self.size, bool)
        for name in expression.row_names:
            finite &= np.isfinite(self._lookup(name))
        return finite

    def per_row(self, per_event: Array) -> Array:
        return np.repeat(per_event, np.diff(self.offsets)) if self.lead else per_event

    def _lookup(self, name: str) -> Any:
        if name in self.constants:
            return self.constants[name]
        if name == ROW_INDEX:
            return np.arange(self.size) - self.per_row(self.offsets[:-1])
        values, offsets = self.chunk.columns[name]
        if offsets is None:
            return self.per_row(values)
        if not self.lead:
            raise DataError(
                f"{self.chunk.source}: {name} is a list, and the table '{self.table}' has one value per entry.",
                f"Use count({name}), sum({name}) or first({name}, 0), or another branch.",
            )
        if not np.array_equal(offsets, self.offsets):
            entry = self.chunk.first + int(np.argmax(offsets != self.offsets)) - 1
            raise DataError(
                f"{self.chunk.source}: {name} and {self.lead} differ in length at entry {entry}.",
                f"The fields of the table '{self.table}' must come from one collection. Correct the layout.",
            )
        return values

    def _reduce(self, function: str, inner: Expression, default: Any) -> Array:
        rows = _Rows(self.chunk, self.constants, [inner], inner.text)
        counts = np.diff(rows.offsets)
        if function == "count":
            return self.per_row(counts)
        values = rows.evaluate(inner)
        if function == "sum":
            return self.per_row(np.bincount(np.repeat(np.arange(len(counts)), counts), values, len(counts)))
        return np.where(self.per_row(counts > 0), self.per_row(np.append(values, 0)[rows.offsets[:-1]]), default)


def _widened(values: Any) -> Any:
    if not isinstance(values, np.ndarray) or values.dtype in (np.uint64, np.bool_):
        return values
    return values.astype(np.float64 if values.dtype.kind == "f" else np.int64, copy=False)


def _held(values: Array, spec: FieldSpec) -> Array:
    """Integer fields are held as floats too, so that any value can be missing."""
    with np.errstate(over="ignore"):
        return values.astype(np.float64 if spec.dtype == "float64" else np.float32, copy=False)


class _Check:
    """The validation of one column."""

    def __init__(self, rows: _Rows, spec: FieldSpec, tally: FieldTally, flags: Array, selected: Array | None) -> None:
        self.rows, self.spec, self.tally, self.flags, self.selected = rows, spec, tally, flags, selected

    def column(self, values: Array, expression: Expression, events: Events) -> Array:
        spec, tally = self.spec, self.tally
        counted = values if self.selected is None else values[self.selected]
        tally.values += len(counted)
        if not len(counted):
            return values
        low, high = counted.min(), counted.max()
        usual = spec.usual or (spec.le if spec.unit == "rad" else None)
        if usual and not -usual <= low <= high <= usual:
            tally.unusual += int(np.count_nonzero((np.abs(counted) > usual) & (np.abs(counted) < LARGEST)))
        if spec.accepts(low) and spec.accepts(high) and spec.row_of not in events:
            return values
        bad = ~spec.accepts(values)
        if spec.row_of is not None and spec.row_of in events:
            bad |= (values >= self.rows.per_row(np.diff(events[spec.row_of].offsets))) | (values != np.floor(values))
        if self.selected is not None:
            bad &= self.selected
        return self._reject(values, bad, expression) if bad.any() else values

    def _reject(self, values: Array, bad: Array, expression: Expression) -> Array:
        spec, tally = self.spec, self.tally
        missing = np.zeros_like(bad)
        if expression.marks_missing:
            missing = bad & np.isnan(values) & self.rows.finite_branches(expression)
        invalid = np.flatnonzero(bad & ~missing)
        finite = int(np.count_nonzero(np.abs(values[invalid]) <= LARGEST))
        found = {"non_finite": len(invalid) - finite, "out_of_range": finite, "missing": int(missing.sum())}
        tally.add(FieldTally(**found, first_entries=_entries(self.rows.chunk, self.rows.offsets, invalid)))
        if spec.required:
            self.flags[missing] |= Flag.NOT_SELECTED.value
            self.flags[invalid] |= Flag.INVALID.value
            return values
        self.flags[invalid] |= Flag.BAD_INPUT.value
        return np.where(bad, np.nan, values)


def _entries(chunk: Chunk, offsets: Array, rows: Array) -> list[int]:
    """The first few entries that hold these rows."""
    return list((chunk.first + np.unique(np.searchsorted(offsets, rows[:1000], side="right") - 1))[:EXAMPLES].tolist())


def _computed(spec: FieldSpec, formula: Expression, columns: Mapping[str, Array], flags: Array) -> Array:
    values = _held(np.asarray(formula({name: _widened(columns[name]) for name in formula.names})), spec)
    bad = ~spec.accepts(values)
    if spec.required:
        flags[bad & (flags & Flag.NOT_SELECTED.value == 0)] |= Flag.INVALID.value
        return values
    return np.where(bad, np.nan, values)


def _identifier(values: Array, spec: FieldSpec, what: str) -> Array:
    """Exactly, as uint64. A signed branch that has wrapped is read as the unsigned number that was stored in it."""
    if values.dtype.kind == "i":
        values = values.view(f"u{values.dtype.itemsize}")
    elif values.dtype.kind == "f":
        exact = 2.0 ** (np.finfo(values.dtype).nmant + 1)
        if not np.all((values >= 0) & (values < exact) & (values == np.floor(values))):
            raise DataError(
                f"{what} is a {values.dtype} that is not, or may not be, the exact number.",
                "Use an integer branch, or leave the identifiers out of the layout.",
            )
    if spec.le is not None and values.max(initial=0) > spec.le:
        raise DataError(f"{what} reaches {values.max()}, above {spec.le:.0f}.", "Check the branch in the layout.")
    return values.astype(np.uint64, copy=False)
