"""Tells the user what became of the events and objects of a dataset that has just been made.

`core.commands.dataset_building` calls it. The dataset holds pairs: online objects with their offline matches. The
`Index` has the results of the search for duplicate events and offline partners, and a tally counts one field's valid
and invalid values.
"""

from scouting_sr.core.dataset.index import AMBIGUOUS, DROP_REASONS, Index
from scouting_sr.core.dataset.pairing import CLOUD_CUT, NOT_TRAINED_ON, UNMATCHED, PairingResult
from scouting_sr.core.dataset.plan import Plan
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.tables import OBJECTS
from scouting_sr.core.objects.selection import cuts
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.manifest import DatasetManifest
from scouting_sr.schemas.tally import Tallies


def dataset_notes(plan: Plan, result: PairingResult, index: Index | None) -> list[str]:
    """Return sentences about what was dropped, which values were invalid, and which cuts could not be applied."""
    flow = result.cut_flow()
    notes = [describe_cut_flow(counts) for counts in (flow.events, flow.objects) if len(counts) > 1]
    if index:
        notes += _join_notes(index, result.events[DROP_REASONS[AMBIGUOUS]])
    if flow.objects.get(UNMATCHED) and plan.declaration.task.learns_from_unpaired() and not plan.all_tested:
        notes.append("The objects with no offline match are no pairs, but they do teach the match probability.")
    if flow.cautions.get(CLOUD_CUT):
        notes.append(
            f"The clouds of {flow.cautions[CLOUD_CUT]:,} pairs lost their softest particles to the limit on their "
            "size. Raise `candidates` or `tracks` under [cloud] of the configuration to keep them."
        )
    notes += _invalid_value_notes(plan.declaration, flow.fields)
    notes += _skipped_cut_notes(plan.declaration, result.columns)
    return notes


def _join_notes(index: Index, n_ambiguous: int) -> list[str]:
    notes = []
    if index.unused_offline:
        notes.append(f"{index.unused_offline:,} offline entries have no online event that uses them.")
    if n_ambiguous:
        examples = dict.fromkeys(clash.identifier for clash in index.clashes)
        notes.append(
            f"{n_ambiguous:,} events are left out because their identifier is a duplicate that could mean several "
            f"events, such as run:block:event {', '.join(examples)}."
        )
    return notes


def _invalid_value_notes(declaration: ObjectType, tallies: Tallies) -> list[str]:
    schemas = declaration.online_tables() | declaration.truth_tables()
    notes = []
    for key, tally in tallies.items():
        if tally.invalid:
            table, _, name = key.partition(".")
            spec = schemas[table].get(name)
            fate = "their rows are left out" if spec and spec.required else "they count as missing"
            notes.append(
                f"{tally.invalid:,} of {tally.values:,} values of {key} are not finite or out of range; {fate}."
            )
        if not tally.inconsistent:
            continue
        for rule in declaration.rules:
            checked_key, complaint = rule.about()
            if checked_key == key:
                notes.append(
                    f"{tally.inconsistent:,} of {tally.values:,} values of {key} {complaint}; they are flagged."
                )
    return notes


def _skipped_cut_notes(declaration: ObjectType, stored_columns: list[str]) -> list[str]:
    """Return a sentence for the selection, and for each region, if it cuts on a field that the files lack."""
    expressions = {"selection": declaration.selection}
    expressions |= {f"region '{name}'": expression for name, expression in declaration.regions.items()}
    notes = []
    for name, expression in expressions.items():
        applied = {cut.text for cut in cuts(expression, stored_columns)}
        skipped = [cut.text for cut in cuts(expression, declaration.schemas()[OBJECTS]) if cut.text not in applied]
        if skipped:
            notes.append(f"The {name} goes without {' and '.join(skipped)}: the files lack the field.")
    return notes


def require_enough_pairs(manifest: DatasetManifest, least: int) -> None:
    """Raise if the dataset has fewer than `least` pairs, or if one of its splits is nearly empty."""
    counts = manifest.counts
    flow = manifest.cut_flow
    files = manifest.origin.files
    source = files[0].name if len(files) == 1 else f"{files[0].name} and {len(files) - 1} more files"

    total = sum(counts.values())
    too_few_to_train = min(counts.values()) < least // 10 or total < least
    if too_few_to_train and flow.objects.get(NOT_TRAINED_ON):
        raise DataError(
            f"{source}: the training selection leaves too few pairs, {counts}. {describe_cut_flow(flow.objects)}",
            "Loosen data.training_selection, or give more events.",
        )
    if total < least:
        remedy = "Give more events, or loosen whatever dropped them."
        if flow.objects.get(UNMATCHED, 0) > total:
            remedy += " So few matches can mean a wrong branch or unit for eta, phi or the truth."
        raise DataError(
            f"{source}: too few pairs: {total:,}, and at least {least:,} are needed. "
            f"{describe_cut_flow(flow.events)} {describe_cut_flow(flow.objects)}",
            remedy,
        )

    # Events are split by a hash of their identifiers, so a split with under a tenth of the minimum means that the
    # identifiers hardly vary. A caller that asks for a single pair accepts empty splits.
    least_per_split = max(least // 10, 1) if least > 1 else 0
    if min(counts.values()) < least_per_split:
        raise DataError(
            f"{source}: the pairs split into {counts}, so nearly all events must have the same identifiers.",
            "Correct run, lumi and number in the layout, or leave them out.",
        )


def describe_cut_flow(counts: dict[str, int]) -> str:
    """Return a cut flow as one sentence. The first count is the number read, and each other is a reason to drop."""
    (what, total), *drops = counts.items()
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in drops if count)
    return f"Of {total:,} {what}, dropped: {dropped or 'none'}."
