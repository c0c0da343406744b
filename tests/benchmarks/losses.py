"""Test losses of every object type with default settings, and the two baselines of missing momentum."""

import sys
import time

import awkward as ak
import numpy as np
import xarray as xr
from benchmarks.timing import table

import scouting_sr as sr
from scouting_sr.core.nn.loss import Whitening
from support.files import read

FIRST_STAGE = ("jet", "electron", "photon", "muon", "tau")


def propagated_by_hand(options, met, jet):
    """The loss of the online vector minus the sum of the jets' corrections."""
    parts = [read(path) for path in sorted(options.files)]
    events = ak.concatenate([ak.Array(part) for part in parts])
    jets, test = sr.load(jet).correct(events), xr.load_dataset(met / "predictions.nc")
    rows = np.cumsum([0, *(len(part["run"]) for part in parts)])[test.file] + test.entry.values
    change = [
        ak.sum(jets.pt * f(jets.phi) - events.HLTJet_pt * f(events.HLTJet_phi), axis=1)[rows] for f in (np.cos, np.sin)
    ]
    return Whitening(**sr.load(met).manifest.state["whitening"]).loss(
        test.residual_online.values - np.column_stack([ak.to_numpy(component) for component in change])
    )


def main(options):
    rows, folders = [["", "training pairs", "test loss", "uncorrected", "paper region", "seconds"]], {}

    def run(label, name, **settings):
        start = time.perf_counter()
        result = sr.run(name, options.files, out=options.scratch / "losses" / label, device=options.device, **settings)
        found, folders[label] = result.metrics, result.folder
        losses = (
            found["loss"]["test"],
            found["loss_uncorrected"]["test"],
            found["regions"].get("paper", {}).get("loss"),
        )
        rows.append(
            [
                label,
                f"{found['counts']['train']:,}",
                *(f"{loss:.3f}" if loss else "" for loss in losses),
                f"{time.perf_counter() - start:.0f}",
            ]
        )

        print(*rows[-1], file=sys.stderr)

    for name in FIRST_STAGE:
        run(name, name)
    run("met", "met", models=[folders[name] for name in FIRST_STAGE])
    identities = [sr.train(folders[name], out=options.scratch / f"untrained {name}", epochs=0) for name in FIRST_STAGE]
    run("met, on uncorrected objects", "met", models=identities)
    rows.append(
        [
            "met, jets propagated by hand",
            "",
            f"{propagated_by_hand(options, folders['met'], folders['jet']):.3f}",
            "",
            "",
            "",
        ]
    )
    table("Default settings", rows)
