"""Detects input fields that are in the wrong unit, such as MeV for GeV or mm for cm.

While a file is read, `EventReader` keeps a tally for each field: counts of invalid and of unusually large values, and a
histogram of the values' orders of magnitude. `unit_problems` compares each tally with the field's specification
(`spec`), which gives its unit, valid range and largest usual value, and with the histogram of a model's training
sample.

A field is named "table.field", as in "online.pt". The `binding` says from which branches each field was read. The user
can switch the check off for a field with `trusted_units` in the layout, the TOML file that names the branches.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from scouting_sr.core.interfaces.object_type import EXTRA, ObjectType
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.fields import FieldSpec
from scouting_sr.schemas.manifest import DatasetManifest
from scouting_sr.schemas.tally import FieldTally, Tallies
from scouting_sr.schemas.units import Magnitudes, WrongUnit, share_above, wrong_unit

ExpectedSizes = Mapping[str, Magnitudes]
"""How large the values of each "table.field" were in a model's training sample."""

# Up to this count or this share of out-of-range values are taken to be placeholders such as -999, not a wrong unit.
_STRAY_COUNT = 2
_STRAY_SHARE = 1e-3

_LEAST_UNUSUAL = 30
"""Fewer unusually large values than this prove nothing: they could be the tracks of one displaced vertex."""

_TRAINING_TAIL = 0.05
"""If the training sample had more than this share of unusually large values, they are normal for the model."""

_HEAVY_SIGNAL_TAIL = 0.5
"""A sample of a heavy particle's decays may have up to this share of unusually large momenta, in the right unit."""


class _Diagnosis(NamedTuple):
    """The unit that a field seems to be in, and the evidence in words."""

    unit: WrongUnit
    evidence: str


def unit_problems(
    file: str, declaration: ObjectType, binding: Binding, tallies: Tallies, expected: ExpectedSizes | None = None
) -> Iterator[tuple[str, DataError]]:
    """Yield each "table.field" of a file that is in a wrong unit, with the error that says so.

    A field is compared with its usual size, and with the training sample if `expected` has a histogram for it. An
    offline momentum is also compared with its online counterpart.
    """
    expected = expected or {}
    schemas = declaration.file_tables()
    trusted = {name.lower() for name in binding.trusted_units}
    for key, tally in tallies.items():
        table, _, field = key.partition(".")
        # An extra input is one that the user's layout adds. All of them have the same generic specification.
        is_extra = field in (*binding.extras, *binding.particle_extras)
        spec = schemas[table].get(field, EXTRA if is_extra else None)
        if spec is None or trusted.intersection([field.lower(), key.lower()]) or key == "event.weight":
            continue
        diagnosis = _compare_with_usual_size(spec, tally, expected.get(key, {}))
        if diagnosis is None and key in expected:
            diagnosis = _compare_with_histogram(spec, tally, expected[key], "in the training sample")
        online_tally = tallies.get(f"online.{field}")
        if diagnosis is None and table == "offline" and spec.scales_with_momentum and online_tally:
            diagnosis = _compare_with_histogram(spec, tally, online_tally.magnitudes, "online")
        name = f"{file}: {key} ({binding.tables[table].read[field]})"
        override = f'If they are right as they are, add trusted_units = ["{field}"] at the top of the layout.'
        if _mixes_units(spec, tally):
            cause = f"{name} is in the wrong unit in a part of the file, as after merging two productions."
            yield key, DataError(cause, f"Give the files that it was merged from, each with its layout. {override}")
        elif diagnosis is not None:
            remedy = diagnosis.unit.advice(spec)
            if not tally.out_of_range:  # Values outside the valid range cannot be right.
                remedy += f" {override}"
            yield key, DataError(f"{name} is in the wrong unit: {diagnosis.evidence}.", remedy)


def refuse_wrong_units(dataset: DatasetManifest, expected: ExpectedSizes) -> None:
    """Raise DataError if a field of a prepared dataset is in another unit than a model was trained with."""
    origin = dataset.origin
    binding = origin.online.replace(tables=origin.truth.tables | origin.online.tables)
    files = origin.files[0].name
    if len(origin.files) > 1:
        files += " and the other files"
    declaration = ObjectType(**dataset.declaration)
    errors = [error for _, error in unit_problems(files, declaration, binding, dataset.cut_flow.fields, expected)]
    if errors:
        raise errors[0]


def _mixes_units(spec: FieldSpec, tally: FieldTally) -> bool:
    """Return whether the two ranges of events with the smallest and the largest values differ by a change of unit."""
    if not tally.extreme_parts:
        return False
    smallest, largest = tally.extreme_parts
    return wrong_unit(largest, smallest, spec) is not None


def _compare_with_usual_size(spec: FieldSpec, tally: FieldTally, in_training: Magnitudes) -> _Diagnosis | None:
    """Diagnose a wrong unit from many values that are larger than the field's declaration calls usual."""
    unit = tally.suspect_unit(spec)
    if unit is None:
        return None
    if tally.out_of_range > max(_STRAY_COUNT, _STRAY_SHARE * tally.values):
        return _Diagnosis(unit, f"{tally.out_of_range:,} of {tally.values:,} values are outside {spec.range}")
    usual = spec.usual or spec.le
    if not usual or not tally.magnitudes or tally.unusual < _LEAST_UNUSUAL:
        return None
    if share_above(in_training, usual) > _TRAINING_TAIL:
        return None
    if spec.scales_with_momentum and share_above(tally.magnitudes, usual) < _HEAVY_SIGNAL_TAIL:
        return None
    return _Diagnosis(unit, f"{tally.unusual:,} of {tally.values:,} values are above {usual:g} {spec.unit}")


def _compare_with_histogram(spec: FieldSpec, tally: FieldTally, reference: Magnitudes, where: str) -> _Diagnosis | None:
    """Diagnose a wrong unit from a shift against the `reference` histogram, which `where` names in the message."""
    unit = wrong_unit(tally.magnitudes, reference, spec)
    if unit is None:
        return None
    if unit.factor > 1:
        return _Diagnosis(unit, f"its values are about {unit.factor:.4g} times as large as {where}")
    return _Diagnosis(unit, f"its values are about {1 / unit.factor:.4g} times smaller than {where}")
