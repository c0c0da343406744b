"""What to tell the user about a dataset that has just been made."""

from scouting_sr.core.dataset.index import AMBIGUOUS, REASONS, Index
from scouting_sr.core.dataset.pairing import UNMATCHED, PairingResult
from scouting_sr.core.dataset.plan import Plan
from scouting_sr.core.interfaces.tables import OBJECTS
from scouting_sr.core.objects.selection import cuts
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.manifest import DatasetManifest


def outcome_notes(plan: Plan, harvest: PairingResult, index: Index | None) -> list[str]:
    declaration, flow = plan.declaration, harvest.cut_flow()
    notes = [flow_in_words(counts) for counts in (flow.events, flow.objects) if len(counts) > 1]
    if index and index.unused_offline:
        notes.append(f"{index.unused_offline:,} offline entries have no online event that uses them.")
    if index and harvest.events[REASONS[AMBIGUOUS]]:
        examples = dict.fromkeys(clash.identifier for clash in index.clashes)
        notes.append(
            f"{harvest.events[REASONS[AMBIGUOUS]]:,} events are left out because their identifier is a "
            "duplicate that could "
            f"mean several events, such as run:block:event {', '.join(examples)}."
        )
    schemas = declaration.online_tables() | declaration.truth_tables()
    for key, tally in flow.fields.items():
        table, _, name = key.partition(".")
        spec = schemas[table].get(name)
        if tally.invalid:
            fate = "their rows are left out" if spec and spec.required else "they count as missing"
            notes.append(
                f"{tally.invalid:,} of {tally.values:,} values of {key} are not finite or out of range; {fate}."
            )
        for wrong in (rule.about()[1] for rule in declaration.rules if rule.about()[0] == key and tally.inconsistent):
            notes.append(f"{tally.inconsistent:,} of {tally.values:,} values of {key} {wrong}; they are flagged.")
    named = {"selection": declaration.selection} | {
        f"region '{name}'": text for name, text in declaration.regions.items()
    }
    for name, text in named.items():
        judged = {term.text for term in cuts(text, harvest.columns)}
        if skipped := [term.text for term in cuts(text, declaration.schemas()[OBJECTS]) if term.text not in judged]:
            notes.append(f"The {name} goes without {' and '.join(skipped)}: the files lack the field.")
    return notes


def check_enough(manifest: DatasetManifest, least: int) -> None:
    """With too few pairs, say where the events and objects went."""
    counts, files = manifest.counts, manifest.origin.files
    total, unmatched = sum(counts.values()), manifest.cut_flow.objects.get(UNMATCHED, 0)
    if total >= least and min(counts.values()) >= min(least - 1, max(least // 10, 1)):
        return
    source = files[0].name + (f" and {len(files) - 1} more files" if len(files) > 1 else "")
    if total >= least:
        cause = f"{source}: the pairs split into {counts}, so nearly all events must have the same identifiers."
        raise DataError(cause, "Correct run, lumi and number in the layout, or leave them out.")
    raise DataError(
        f"{source}: too few pairs: {total:,}, and at least {least:,} are needed. "
        f"{flow_in_words(manifest.cut_flow.events)} {flow_in_words(manifest.cut_flow.objects)}",
        "Give more events, or loosen whatever dropped them."
        + " So few matches can mean a wrong branch or unit for eta, phi or the truth." * (unmatched > total),
    )


def flow_in_words(counts: dict[str, int]) -> str:
    (what, total), *drops = counts.items()
    return (
        f"Of {total:,} {what}, dropped: "
        f"{', '.join(f'{count:,} {reason}' for reason, count in drops if count) or 'none'}."
    )
