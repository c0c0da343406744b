"""The report of `ecal_energy`, and the comparison of chains."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

import scouting_sr as sr
from scouting_sr import review
from scouting_sr.plugins.ecal.energy.variables import trees
from scouting_sr.plugins.ecal.fields import PHOTON
from scouting_sr.plugins.ecal.review import peaks
from scouting_sr.plugins.ecal.review.views import Views, resolution, truth_of

DRN, TREES = "DRN", "Trees"
_QUANTITY = "E / generated E"
_TRUE = "true_"


def assess(setup: sr.Setup, evidence: sr.Evidence) -> sr.Assessment:
    baseline = trees(evidence, setup.config.seed) if evidence.has_training_data else None

    def columns(batch: sr.Batch, test: bool) -> sr.Columns:
        found = {name: batch.inputs[sr.OUTPUTS][name] for name in ("energy", "energyErr")}
        found |= {name: batch.objects[name] for name in ("seedIdx", "rawEnergy", "mustacheEnergy", "chained")}
        found |= {"treesEnergy": baseline(batch)} if baseline and test else {}
        return found | {_TRUE + name: column for name, column in truth_of(batch).items()}

    splits = {
        name: sr.concatenate([columns(b, name == "test") for b in found]) for name, found in evidence.scored.items()
    }
    test = splits["test"]
    chained = bool(test["chained"].any())
    methods = {DRN: "energy", TREES: "treesEnergy", **({"Raw sum": "rawEnergy"} if chained else {})}
    methods["Mustache sum"] = "mustacheEnergy"
    ratios = {name: test[column] / test["true_energy"] for name, column in methods.items() if column in test}
    views = Views(_truth(test), ratios, TREES if TREES in ratios else "Mustache sum", _QUANTITY)
    text = f"The superclusters are {'the earlier model' if chained else 'the Mustache'}'s."
    if TREES in ratios:
        text += " The trees learn from the photons of the same splits. Both take every shower for a photon."
    parts = [
        resolution(views, "resolution", "Energy resolution on the test split", text),
        peaks.response(views),
        peaks.mass(views),
        _errors(test),
    ]
    metrics: dict[str, Any] = {"loss": {name: _loss(found) for name, found in splits.items()}, "chained": chained}
    metrics |= {key: value for part in parts for key, value in part.metrics.items()}
    summary, *sections = (section for part in parts for section in part.sections)
    predictions = xr.Dataset({name: ("object", column) for name, column in test.items()})
    return sr.Assessment(review.for_json(metrics), predictions, _verdict(metrics, views.reference), summary, sections)


def _truth(columns: Mapping[Any, Any]) -> sr.Columns:
    return {name.removeprefix(_TRUE): np.asarray(c) for name, c in columns.items() if name.startswith(_TRUE)}


def _loss(columns: sr.Columns) -> float:
    """The photons' mean absolute log(E / generated E), as a share of the raw sum's."""
    weights = columns["true_weight"] * (columns["true_flavour"] == PHOTON)
    ours, raw = (weights @ np.abs(np.log(columns[name] / columns["true_energy"])) for name in ("energy", "rawEnergy"))
    return float(ours / raw) if raw else np.nan


def _errors(test: sr.Columns) -> sr.Assessment:
    within = np.abs(test["energy"] - test["true_energy"]) < test["energyErr"]
    views = Views(_truth(test), {}, "", "")
    coverage = {
        flavour: {
            name: np.average(within[rows], weights=test["true_weight"][rows])
            for name, rows in views.selections(flavour)
        }
        for flavour in views.flavours()
    }
    table = [["Generated ET [GeV]", "Within energyErr"]]
    table += [
        [f"{f.capitalize()}s, {name}", f"{share:.1%}"] for f, bins in coverage.items() for name, share in bins.items()
    ]
    return sr.Assessment(
        {"coverage": coverage}, sections=[sr.Section("Uncertainties", "For photons 68% is the aim.", table)]
    )


def _verdict(metrics: Mapping[str, Any], reference: str) -> str:
    hard = metrics["resolution"].get("photon", {}).get("above 25")
    if not hard:
        return "There are too few photons above 25 GeV to judge the resolution."
    own, against = hard[DRN], "the trees'" if reference == TREES else "the Mustache sum's"
    verdict = (
        f"Above 25 GeV the photons' resolution is {own['width']:.4f}: {own['ratio']:.3f} ± {own['ratio_error']:.3f} "
        f"of {against}."
    )
    ratios = [
        f"{fits[DRN]['spread'] / fits[reference]['spread']:.3f} ({case.lower()})"
        for case, fits in metrics["mass_peak"].items()
    ]
    return verdict + (f" The mass peak's width is {' and '.join(ratios)} of that." if ratios else "")


def compare(runs: Mapping[str, xr.Dataset]) -> sr.Assessment:
    """The chains side by side, on the particles that all of them were tested on."""
    keys = [
        np.rec.fromarrays([run[name].values for name in ("run", "event", "true_energy", "true_phi")])
        for run in runs.values()
    ]
    shared = functools.reduce(np.intersect1d, [np.asarray(own) for own in keys])
    if not len(shared):
        return sr.Assessment({})
    picked = {
        name: run.isel(object=np.intersect1d(own, shared, return_indices=True)[1])
        for (name, run), own in zip(runs.items(), keys, strict=True)
    }
    ratios = {
        f"{name}: {method}": (run[column] / run["true_energy"]).values
        for method, column in ((DRN, "energy"), (TREES, "treesEnergy"))
        for name, run in reversed(picked.items())
        if column in run
    }
    views = Views(_truth(dict(next(iter(picked.values())).data_vars)), ratios, f"{next(iter(runs))}: {DRN}", _QUANTITY)
    parts = [
        resolution(views, "resolution", "Energy resolution", f"On the {len(shared):,} particles that all runs have."),
        peaks.mass(views),
    ]
    metrics = {key: value for part in parts for key, value in part.metrics.items()}
    return sr.Assessment(review.for_json(metrics), sections=[section for part in parts for section in part.sections])
