"""`EventReader`, which turns chunks of branches into tables of validated fields.

Preparing a dataset, `sr validate` and `sr apply` all read events through it. A table is a group of fields with the same
rows, such as the `pt`, `eta` and `phi` of the online objects. The binding gives the expression of branches for each
field, and comes from the layout, the TOML file that describes the file's branches.

Besides the valid range of each field, the reader checks rules, which test that tables agree with each other. The object
type (`declaration`) can have rules, and so can its cloud: the particles that are gathered around each object as input
to the network.
"""

from collections.abc import Sequence

import numpy as np

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.event import TRIGGER
from scouting_sr.core.interfaces.object_type import EXTRA, ObjectType
from scouting_sr.core.interfaces.parts import CheckedCloud, Rule
from scouting_sr.core.interfaces.tables import Array, Events, Flag, Table, usable
from scouting_sr.core.interfaces.task import PREDICT
from scouting_sr.core.io.columns import Chunk
from scouting_sr.core.io.layouts.binder import branches_read
from scouting_sr.core.io.layouts.field_checks import TableValidator, as_float_column, as_identifier
from scouting_sr.core.io.layouts.rows import TableRows, example_entries
from scouting_sr.core.io.layouts.units import ExpectedSizes, unit_problems
from scouting_sr.schemas import limits
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.fields import FieldSpec, Schema
from scouting_sr.schemas.tally import FieldTally, Tallies

_TRIGGER_PATH = FieldSpec(description="Whether the trigger path fired")
_PREDICTED = FieldSpec(description="An offline quantity to predict")


class EventReader:
    """Turns the chunks of one file into tables, and counts what was wrong in them.

    Each table gets a column "flags". The module `field_checks` says what happens to a bad value.

    Args:
        declaration: the object type.
        binding: the expression of each field that is to be read.
        measure_units: whether to histogram each field's magnitudes, to detect wrong units. This needs many events.

    Attributes:
        branches: the branches that each chunk must have.
        schemas: the fields of each table, with the layout's extra inputs and trigger paths.
        tallies: the counts of values and of faults so far, by "table.field".
    """

    def __init__(self, declaration: ObjectType, binding: Binding, *, measure_units: bool = True) -> None:
        self.binding = binding
        self.branches = branches_read(binding)
        self.schemas = bound_schemas(declaration, binding)
        self.tallies: Tallies = {}
        self._declaration = declaration
        self._measure_units = measure_units
        self._cloud_rules = _cloud_rules(declaration, binding)
        self._rules = [*_declared_rules(declaration, binding), *self._cloud_rules]

    def read(self, chunk: Chunk) -> Events:
        """Return the tables of a chunk, by name."""
        events: Events = {}
        for name in self.binding.tables:
            events[name] = self._read_table(name, chunk, events)
        for rule in self._rules:
            self._apply_rule(rule, chunk, events)
        return events

    def spec(self, key: str) -> FieldSpec:
        """Return the specification of "table.field"."""
        table, _, field = key.partition(".")
        return self.schemas[table][field]

    def inconsistencies(self, fraction: float = 0.0, least: int = 1) -> list[str]:
        """Describe each rule that is broken by more than `fraction` of the rows, and by at least `least` rows.

        For the cloud's rules, `fraction` is capped at `limits.INVALID_FRACTION`. Many failures of such a rule mean that
        objects get the wrong particles, which the caller must not be able to tolerate.
        """
        descriptions = []
        for rule in self._rules:
            key, fault = rule.about()
            allowed = min(fraction, limits.INVALID_FRACTION) if rule in self._cloud_rules else fraction
            tally = self.tallies.get(key)
            if tally and tally.inconsistent >= least and tally.inconsistent > allowed * tally.values:
                counts = f"{tally.inconsistent:,} of {tally.values:,}"
                descriptions.append(f"{counts} values of {key} {fault}. {_examples(tally)}")
        return descriptions

    def problems(
        self, file: str, fraction: float, least: int = 1, expected: ExpectedSizes | None = None
    ) -> list[DataError]:
        """Return the reasons to refuse the file, from all that has been read of it.

        Args:
            file: its name, for the messages.
            fraction: the share of a required field's values that may be invalid.
            least: a field with fewer invalid values than this is accepted, whatever their share.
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

    def _read_table(self, table: str, chunk: Chunk, earlier_tables: Events) -> Table:
        """Evaluate and validate each field of one table, in the order of its schema."""
        bound = self.binding.tables[table]
        schema = self.schemas[table]
        required = [parse(text) for field, text in bound.read.items() if schema[field].required]
        rows = TableRows(chunk, self.binding.constants, required, table)
        validator = TableValidator(rows, parse(bound.where) if bound.where else None, earlier_tables)

        columns: dict[str, Array] = {}
        for field, spec in schema.items():
            if field not in bound.read:
                if field in bound.computed and spec.formula:
                    columns[field] = validator.computed(spec, parse(spec.formula), columns)
                continue
            tally = self.tallies.setdefault(f"{table}.{field}", FieldTally())
            expression = parse(bound.read[field])
            values = rows.evaluate(expression)
            if spec.dtype == "uint64":  # A run, luminosity block or event number.
                columns[field] = as_identifier(values, spec, f"{chunk.source}: {field} ({expression.text})")
                tally.values += rows.size
                continue
            values = as_float_column(values, spec)
            if self._measure_units and spec.dtype != "int32":
                tally.measure(validator.selected(values), spec, chunk.size)
            columns[field] = validator.validated(values, spec, expression, tally)
        return Table(columns | {"flags": validator.flags}, rows.offsets)

    def _apply_rule(self, rule: Rule, chunk: Chunk, events: Events) -> None:
        """Flag and count the rows that break a rule, leaving out rows that are already invalid or not selected."""
        table = events[_checked_table(rule)]
        broken_rows = np.flatnonzero(rule.broken(events) & usable(table))
        table["flags"][broken_rows] |= Flag.BAD_INPUT.value
        entries = example_entries(chunk, table.offsets, broken_rows)
        self.tallies[_checked_field(rule)].add(FieldTally(inconsistent=len(broken_rows), first_entries=entries))

    def _too_many_invalid(self, file: str, key: str, fraction: float) -> DataError:
        table, _, field = key.partition(".")
        spec = self.spec(key)
        tally = self.tallies[key]
        expression = self.binding.tables[table].read[field]
        valid = f"a row of '{spec.row_of}' in the same event" if spec.row_of else f"{spec.range} {spec.unit}".strip()
        cause = (
            f"{file}: {tally.invalid:,} of {tally.values:,} values of {key} ({expression}) are invalid, "
            f"over {fraction:.0%}: {tally.non_finite:,} are not finite and {tally.out_of_range:,} are "
            f"outside the valid range, {valid}. {_examples(tally)}"
        )
        return DataError(cause, "Correct the layout, or leave placeholder rows out with its `where`.")


def bound_schemas(declaration: ObjectType, binding: Binding) -> dict[str, Schema]:
    """Return the declared fields of each table, and those that the layout adds under names of the user's choice."""
    schemas = declaration.file_tables()
    for name, table in binding.tables.items():
        added = {field: _spec_of_added(field) for field in table.read if field not in schemas[name]}
        schemas[name] = {**schemas[name], **added}
    return schemas


def _spec_of_added(field: str) -> FieldSpec:
    if field.startswith(TRIGGER):
        return _TRIGGER_PATH
    return _PREDICTED if field.startswith(PREDICT) else EXTRA


def _declared_rules(declaration: ObjectType, binding: Binding) -> list[Rule]:
    """Return those of the type's rules that can be tested on what the binding reads.

    A rule about an online table needs every required online field. Some bindings read less, such as event numbers only.
    """
    reads_all_online_fields = all(
        table in binding.tables and field in binding.tables[table].fields
        for table, schema in declaration.online_tables().items()
        for field, spec in schema.items()
        if spec.required
    )
    rules = _about_fields_read(declaration.rules, binding)
    return [rule for rule in rules if reads_all_online_fields or _checked_table(rule) in declaration.truth_tables()]


def _cloud_rules(declaration: ObjectType, binding: Binding) -> list[Rule]:
    """Return the rules that the type's cloud has for the fields that the binding reads."""
    if not isinstance(declaration.cloud, CheckedCloud):
        return []
    return _about_fields_read(declaration.cloud.rules(binding.geometry.cloud_radius), binding)


def _about_fields_read(rules: Sequence[Rule], binding: Binding) -> list[Rule]:
    """Return the rules that check a field which the binding reads."""
    fields_read = {f"{name}.{field}" for name, table in binding.tables.items() for field in table.read}
    return [rule for rule in rules if _checked_field(rule) in fields_read]


def _checked_field(rule: Rule) -> str:
    """Return the "table.field" that a rule is about."""
    key, _ = rule.about()
    return key


def _checked_table(rule: Rule) -> str:
    return _checked_field(rule).partition(".")[0]


def _examples(tally: FieldTally) -> str:
    return f"First entries: {', '.join(map(str, tally.first_entries))}."
