"""The report of `supercluster`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

import scouting_sr as sr
from scouting_sr import review
from scouting_sr.plugins.ecal.clusters import settled
from scouting_sr.plugins.ecal.fields import JET
from scouting_sr.plugins.ecal.review import peaks
from scouting_sr.plugins.ecal.review.views import PT_BINS, Views, event_of, resolution, truth_of
from scouting_sr.plugins.ecal.supercluster import displays, flavours
from scouting_sr.plugins.ecal.supercluster.cascade import SCORES, accepted
from scouting_sr.plugins.ecal.supercluster.windows import BASELINES

DEEPSC, MUSTACHE = "DeepSC", next(iter(BASELINES))
_RAW = {
    DEEPSC: "rawEnergy",
    MUSTACHE: "mustacheEnergy",
    list(BASELINES)[1]: "mustacheRun2Energy",
    "True clusters": "signalEnergy",
}


def assess(evidence: sr.Evidence) -> sr.Assessment:
    first: list[sr.Batch] = []
    claims: list[dict[str, sr.Table]] = []

    def read(split: str, batches: Iterable[sr.Batch]) -> sr.Columns:
        parts = []
        for batch in batches:
            parts.append(_columns(batch))
            if split == "test":
                claims.append(_claims(batch))
                first[:] = first or [batch]
        return sr.concatenate(parts)

    splits = {split: read(split, batches) for split, batches in evidence.scored.items()}
    test = splits["test"]
    whole = _in_whole_events([*claims, *map(_claims, evidence.unpaired)], len(test["pt"]))
    deposited = np.where(test["simEnergy"] > 0, test["simEnergy"], np.inf)
    raw = Views(
        test, {name: test[column] / deposited for name, column in _RAW.items()}, MUSTACHE, "raw E / deposited E"
    )
    after = Views(test, {name: energy / deposited for name, energy in whole.items()}, MUSTACHE, raw.quantity)
    chains = {"DeepSC, corrected": "correctedEnergy", "DeepSC sum": "rawEnergy", "Mustache sum": "mustacheEnergy"}
    corrected = Views(
        test, {name: test[c] / test["energy"] for name, c in chains.items()}, "Mustache sum", "E / generated E"
    )
    lost = {
        name: float(np.mean(energy[test["flavour"] != JET] == 0)) if (test["flavour"] != JET).any() else np.nan
        for name, energy in whole.items()
    }
    overlaps = (
        "Here harder seeds have chosen first, as in sr apply. One of them takes the particle's own seed, whose energy "
        f"then counts as zero, in {lost[DEEPSC]:.1%} of the cases with DeepSC and {lost[MUSTACHE]:.1%} with "
        "the Mustache."
    )
    parts = [
        resolution(
            raw, "resolution", "Raw energy on the test split", "Each window starts from its particle's hardest cluster."
        ),
        flavours.findings(test),
        sr.Assessment({}, sections=displays.sections(first[0])),
        resolution(after, "after_overlaps", "Raw energy in whole events", overlaps),
        resolution(corrected, "corrected", "Corrected energy", "The correction is the same for electrons and photons."),
        peaks.response(corrected),
        peaks.mass(corrected),
    ]
    metrics: dict[str, Any] = {"loss": {split: _loss(found) for split, found in splits.items()}, "seeds_lost": lost}
    metrics |= {key: value for part in parts for key, value in part.metrics.items()}
    summary, *sections = (section for part in parts for section in part.sections)
    own = {*_RAW.values(), *SCORES, "seedIdx", "correctedEnergy"}
    names = {
        name: name if name in own else f"true_{name}" for name in test if name not in ("misassigned", "weight", "event")
    }
    predictions = xr.Dataset(
        {new.replace("correctedEnergy", "energy"): ("object", test[name]) for name, new in names.items()}
    )
    return sr.Assessment(review.for_json(metrics), predictions, _verdict(metrics), summary, sections)


def _columns(batch: sr.Batch) -> sr.Columns:
    members, outputs, signal = batch.inputs["members"], batch.inputs[sr.OUTPUTS], batch.labels["members"]["signal"] > 0
    chosen = batch.inputs[f"{sr.OUTPUTS}.members"]["score"] > 0.5
    found = {
        "rawEnergy": members.sums(members["energy"] * chosen),
        "signalEnergy": members.sums(members["energy"] * signal),
    }
    found |= {_RAW[name]: batch.inputs[t].sums(batch.inputs[t]["energy"]) for name, t in BASELINES.items()}
    found["misassigned"] = members.sums(members["energy"] * (chosen != signal)) / members.sums(members["energy"])
    found |= {"correctedEnergy": found["rawEnergy"] * outputs["correction"], "seedIdx": batch.objects["seedIdx"]}
    return truth_of(batch) | found | {name: outputs[name] for name in SCORES}


def _claims(batch: sr.Batch) -> dict[str, sr.Table]:
    tables = {DEEPSC: accepted(batch), MUSTACHE: batch.inputs[BASELINES[MUSTACHE]]}
    return {
        name: sr.Table(
            {
                "energy": t["energy"],
                "index": t["index"],
                "event": event_of(batch)[t.owners],
                "turn": batch.meta["row"][t.owners],
            },
            t.offsets,
        )
        for name, t in tables.items()
    }


def _in_whole_events(parts: list[dict[str, sr.Table]], labelled: int) -> dict[str, sr.Array]:
    """The raw energy of the labelled windows, which come first, after the cascade among all."""
    found = {}
    for name in parts[0]:
        claims = sr.concatenate_tables([part[name] for part in parts])
        event = np.unique(claims["event"], return_inverse=True)[1]
        keys, cluster = np.unique(event << 20 | claims["index"].astype(int), return_inverse=True)
        members = settled(claims.with_columns(cluster=cluster), claims["turn"][claims.offsets[:-1]], len(keys))
        found[name] = members.sums(members["energy"])[:labelled]
    return found


def _loss(columns: sr.Columns) -> float:
    """The mean share of a photon's or an electron's window whose energy is assigned wrongly."""
    weights = columns["weight"] * (columns["flavour"] != JET)
    return float(np.average(columns["misassigned"], weights=weights)) if weights.any() else np.nan


def _verdict(metrics: Mapping[str, Any]) -> str:
    sentences = []
    for flavour, found in metrics["resolution"].items():
        if bins := [name for name in list(PT_BINS)[:3] if name in found]:
            ratios = ", ".join(f"{found[name][DEEPSC]['ratio']:.2f} at {name}" for name in bins)
            sentences.append(f"For {flavour}s, DeepSC's width over the Mustache's is {ratios} GeV.")
    sentences += [f"The AUC of {pair} is {found['all']['auc']:.3f}." for pair, found in metrics["flavour"].items()]
    return " ".join(sentences) or "There are too few particles to judge the widths."
