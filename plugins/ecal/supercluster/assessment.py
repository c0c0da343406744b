"""The report of `supercluster`, which compares the network DeepSC with the Mustache, the geometric algorithm of CMS.

`Superclustering.assess` calls `assess`. A window is the set of clusters around one seed, a cluster above a threshold in
ET. Its clusters are called members. The raw energy is the sum of the members that a method accepts. A batch's tables
"run2" and "run3" hold the clusters that the Mustache takes with the parameters of each run.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
A flavour is the kind of particle that made a shower: a photon, an electron or a jet.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

import scouting_sr as sr
from scouting_sr import review
from scouting_sr.plugins.ecal.clusters import MAX_CLUSTERS
from scouting_sr.plugins.ecal.fields import JET
from scouting_sr.plugins.ecal.overlaps import resolve_overlaps
from scouting_sr.plugins.ecal.review.higgs import assess_mass_peak
from scouting_sr.plugins.ecal.review.peaks import assess_response_peaks
from scouting_sr.plugins.ecal.review.resolution import assess_resolution
from scouting_sr.plugins.ecal.review.responses import DISJOINT_BINS, Responses, combine, event_keys, truth_columns
from scouting_sr.plugins.ecal.supercluster.cascade import FLAVOUR_SCORES, SCORE_THRESHOLD, accepted_members
from scouting_sr.plugins.ecal.supercluster.displays import event_displays
from scouting_sr.plugins.ecal.supercluster.flavours import assess_flavours

_DEEPSC = "DeepSC"
_MUSTACHE = "Mustache"
_RAW_ENERGY_COLUMNS = {
    _DEEPSC: "rawEnergy",
    _MUSTACHE: "mustacheEnergy",
    "Mustache, Run 2": "mustacheRun2Energy",
    "True clusters": "signalEnergy",
}
_FINAL_ENERGY_COLUMNS = {
    "DeepSC, corrected": "correctedEnergy",
    "DeepSC sum": "rawEnergy",
    "Mustache sum": "mustacheEnergy",
}
_RAW_QUANTITY = "raw E / deposited E"


def assess(evidence: sr.Evidence) -> sr.Assessment:
    """Compare DeepSC's superclusters on the test split with the Mustache's, and judge its energies and flavours."""
    test_choices = []
    displays = None
    splits = {}
    # The batches can be read only once, so all that is needed from them is taken in one pass.
    for split, batches in evidence.scored.items():
        parts = []
        for batch in batches:
            parts.append(_window_columns(batch))
            if split == "test":
                test_choices.append(_chosen_clusters(batch))
                if displays is None:
                    displays = event_displays(batch)
        splits[split] = sr.concatenate(parts)
    assert displays is not None
    test = splits["test"]
    # Unpaired windows match no generated particle, but they still compete for clusters.
    unpaired_choices = [_chosen_clusters(batch) for batch in evidence.unpaired]

    raw = _raw_responses(test, {method: test[column] for method, column in _RAW_ENERGY_COLUMNS.items()})
    raw_text = "Each window starts from its particle's hardest cluster."
    results = combine(
        [
            assess_resolution(raw, "resolution", "Raw energy on the test split", raw_text),
            assess_flavours(test),
            displays,
            _assess_whole_events(test, [*test_choices, *unpaired_choices]),
            _assess_corrected_energy(test),
        ]
    )
    metrics = {"loss": {split: _loss(windows) for split, windows in splits.items()}, **results.metrics}
    return sr.Assessment(
        review.for_json(metrics),
        predictions=_predictions(test),
        verdict=_verdict(metrics),
        summary=results.sections[0],
        sections=results.sections[1:],
    )


def _window_columns(batch: sr.Batch) -> sr.Columns:
    """Return each window's truth, its energy by every method, and its flavour scores."""
    members = batch.inputs["members"]
    outputs = batch.inputs[sr.OUTPUTS]
    run2, run3 = batch.inputs["run2"], batch.inputs["run3"]
    is_signal = batch.labels["members"]["signal"] > 0
    is_accepted = batch.inputs[f"{sr.OUTPUTS}.members"]["score"] > SCORE_THRESHOLD
    raw_energy = members.sums(members["energy"] * is_accepted)
    misassigned_energy = members.sums(members["energy"] * (is_accepted != is_signal))
    return {
        **truth_columns(batch),
        "rawEnergy": raw_energy,
        "signalEnergy": members.sums(members["energy"] * is_signal),
        "mustacheEnergy": run3.sums(run3["energy"]),
        "mustacheRun2Energy": run2.sums(run2["energy"]),
        "misassigned": misassigned_energy / members.sums(members["energy"]),
        "correctedEnergy": raw_energy * outputs["correction"],
        "seedIdx": batch.objects["seedIdx"],
        **{name: outputs[name] for name in FLAVOUR_SCORES},
    }


def _predictions(test: sr.Columns) -> xr.Dataset:
    """Return the contents of predictions.nc, in which the generated quantities start with "true_"."""
    stored_names = {name: name for name in (*_RAW_ENERGY_COLUMNS.values(), *FLAVOUR_SCORES, "seedIdx")}
    stored_names["correctedEnergy"] = "energy"
    stored = [name for name in test if name not in ("misassigned", "weight", "event")]
    return xr.Dataset({stored_names.get(name, f"true_{name}"): ("object", test[name]) for name in stored})


def _raw_responses(test: sr.Columns, raw_energies: Mapping[str, sr.Array]) -> Responses:
    """Return each method's raw energy over the particle's deposit, or 0 for a particle that left none."""
    deposited = np.where(test["simEnergy"] > 0, test["simEnergy"], np.inf)
    by_method = {method: energy / deposited for method, energy in raw_energies.items()}
    return Responses(test, by_method, _MUSTACHE, _RAW_QUANTITY)


def _chosen_clusters(batch: sr.Batch) -> dict[str, sr.Table]:
    """Return the clusters that each window wants with DeepSC and with the Mustache, before overlaps are resolved."""
    event = event_keys(batch)
    choices = {}
    for method, members in {_DEEPSC: accepted_members(batch), _MUSTACHE: batch.inputs["run3"]}.items():
        columns = {
            "energy": members["energy"],
            "index": members["index"],
            "event": event[members.owners],
            "window_rank": batch.meta["row"][members.owners],
        }
        choices[method] = sr.Table(columns, members.offsets)
    return choices


def _energy_after_overlaps(windows: sr.Table) -> sr.Array:
    """Return the raw energy that each window keeps when those of one event compete for its clusters."""
    _, event = np.unique(windows["event"], return_inverse=True)
    # Give each cluster one number across all events.
    cluster_keys, cluster = np.unique(event * MAX_CLUSTERS + windows["index"].astype(int), return_inverse=True)
    rank = windows["window_rank"][windows.offsets[:-1]]
    members = resolve_overlaps(windows.with_columns(cluster=cluster), rank, len(cluster_keys))
    return members.sums(members["energy"])


def _assess_whole_events(test: sr.Columns, choices: list[dict[str, sr.Table]]) -> sr.Assessment:
    """Return the raw resolution after each shared cluster has gone to the window with the highest seed ET.

    `choices` has the windows of the test particles first, and then the other windows of the same events.
    """
    is_shower = test["flavour"] != JET
    energies = {}
    seeds_lost = {}
    for method in (_DEEPSC, _MUSTACHE):
        windows = sr.concatenate_tables([choice[method] for choice in choices])
        energies[method] = _energy_after_overlaps(windows)[: len(is_shower)]
        seeds_lost[method] = float(np.mean(energies[method][is_shower] == 0)) if is_shower.any() else np.nan
    text = (
        "Here harder seeds have chosen first, as in sr apply. One of them takes the particle's own seed, whose energy "
        f"then counts as zero, in {seeds_lost[_DEEPSC]:.1%} of the cases with DeepSC and "
        f"{seeds_lost[_MUSTACHE]:.1%} with the Mustache."
    )
    resolution = assess_resolution(_raw_responses(test, energies), "after_overlaps", "Raw energy in whole events", text)
    return combine([sr.Assessment({"seeds_lost": seeds_lost}), resolution])


def _assess_corrected_energy(test: sr.Columns) -> sr.Assessment:
    """Return the resolution and the peaks that DeepSC's own energy correction gives."""
    by_method = {method: test[column] / test["energy"] for method, column in _FINAL_ENERGY_COLUMNS.items()}
    responses = Responses(test, by_method, "Mustache sum", "E / generated E")
    text = "The correction is the same for electrons and photons."
    resolution = assess_resolution(responses, "corrected", "Corrected energy", text)
    return combine([resolution, assess_response_peaks(responses), assess_mass_peak(responses)])


def _loss(windows: sr.Columns) -> float:
    """Return the mean fraction of a window's energy that is wrongly accepted or rejected, for photons and electrons."""
    weights = windows["weight"] * (windows["flavour"] != JET)
    return float(np.average(windows["misassigned"], weights=weights)) if weights.any() else np.nan


def _verdict(metrics: Mapping[str, Any]) -> str:
    """Return the report's opening sentences, on the widths and the separation of the flavours."""
    sentences = []
    for flavour, bins in metrics["resolution"].items():
        measured = [pt_bin.key for pt_bin in DISJOINT_BINS if pt_bin.key in bins]
        if measured:
            ratios = ", ".join(f"{bins[key][_DEEPSC]['ratio']:.2f} at {key}" for key in measured)
            sentences.append(f"For {flavour}s, DeepSC's width over the Mustache's is {ratios} GeV.")
    for pair, bins in metrics["flavour"].items():
        sentences.append(f"The AUC of {pair} is {bins['all']['auc']:.3f}.")
    return " ".join(sentences) or "There are too few particles to judge the widths."
