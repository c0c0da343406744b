"""Refusing fields that are in another unit than they should be."""

from collections.abc import Iterator, Mapping

from scouting_sr.core.interfaces.object_type import EXTRA, ObjectType
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.fields import FieldSpec
from scouting_sr.schemas.manifest import DatasetManifest
from scouting_sr.schemas.tally import FieldTally, Tallies
from scouting_sr.schemas.units import Magnitudes, WrongUnit, share_above, wrong_unit

ExpectedSizes = Mapping[str, Magnitudes]
"""How large the values of each "table.field" were in a model's training sample."""


def unit_problems(
    file: str, declaration: ObjectType, binding: Binding, tallies: Tallies, expected: ExpectedSizes | None = None
) -> Iterator[tuple[str, DataError]]:
    """Yield each "table.field" of a file that is in a wrong unit, with the error that says so.

    A field is compared with `expected` where that knows it, and otherwise with the size that is usual for it.
    An offline field is also compared with its online counterpart.
    """
    expected = expected or {}
    schemas = declaration.online_tables() | declaration.truth_tables()
    trusted = {name.lower() for name in binding.trusted_units}
    for key, tally in tallies.items():
        table, _, name = key.partition(".")
        spec = EXTRA if name in binding.extras else schemas[table].get(name)
        if spec is None or name.lower() in trusted or (table, name) == ("event", "weight"):
            continue
        finding = _against_usual_size(spec, tally, expected.get(key, {}))
        if finding is None and key in expected:
            finding = _against_histogram(spec, tally, expected[key], "in the training sample")
        if finding is None and table == "offline" and spec.unit == "GeV" and f"online.{name}" in tallies:
            finding = _against_histogram(spec, tally, tallies[f"online.{name}"].magnitudes, "online")
        if finding is not None:
            evidence, unit = finding
            override = f'If they are right as they are, add trusted_units = ["{name}"] at the top of the layout.'
            cause = f"{file}: {key} ({binding.tables[table].read[name]}) is in the wrong unit: {evidence}."
            yield key, DataError(cause, f"{unit.advice(spec)} {override}")


def refuse_other_units(dataset: DatasetManifest, expected: ExpectedSizes) -> None:
    """Raise if a field of a prepared dataset is in another unit than a model was trained with."""
    origin = dataset.origin
    binding = origin.online.replace(tables=origin.truth.tables | origin.online.tables)
    files = origin.files[0].name + (" and the other files" if len(origin.files) > 1 else "")
    declaration = ObjectType(**dataset.declaration)
    for _, problem in unit_problems(files, declaration, binding, dataset.cut_flow.fields, expected):
        raise problem


def _against_usual_size(spec: FieldSpec, tally: FieldTally, expected: Magnitudes) -> tuple[str, WrongUnit] | None:
    unit = tally.suspect_unit(spec)
    if unit is None:
        return None
    if tally.out_of_range > max(2, 1e-3 * tally.values):
        return f"{tally.out_of_range:,} of {tally.values:,} values are outside {spec.range}", unit
    usual = spec.usual or spec.le
    if not usual or not tally.magnitudes:  # Without a histogram there were too few events to judge by.
        return None
    if share_above(expected, usual) > 0.05:  # The training sample had such values too.
        return None
    if spec.unit == "GeV" and share_above(tally.magnitudes, usual) < 0.5:  # A heavy signal has a hard tail.
        return None
    return f"{tally.unusual:,} of {tally.values:,} values are above {usual:g} {spec.unit}", unit


def _against_histogram(
    spec: FieldSpec, tally: FieldTally, expected: Magnitudes, where: str
) -> tuple[str, WrongUnit] | None:
    unit = wrong_unit(tally.magnitudes, expected, spec)
    if unit is None:
        return None
    size = f"{unit.factor:.4g} times as large" if unit.factor > 1 else f"{1 / unit.factor:.4g} times smaller"
    return f"its values are about {size} {'as' if unit.factor > 1 else 'than'} {where}", unit
