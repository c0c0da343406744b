"""The shower simulator beside the Geant4 sample: photons of 25 to 100 GeV in Mustache superclusters."""

import numpy as np
from benchmarks.timing import best_time, table

import scouting_sr as sr
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.plugins.ecal.energy.variables import variables
from scouting_sr.plugins.ecal.simulation import ShowerSimulator
from support.files import SAMPLES


def shapes(run):
    batch = next(Dataset(run / "dataset").blocks("test", np.inf))
    truth, found = batch.labels["objects"], variables(batch)
    rows = (truth["flavour"] == 22) & (truth["pt"] > 25) & (truth["pt"] < 100)
    columns = {
        "Share of the largest hit": found["largest"],
        "Share of the 3 x 3": found["r9"],
        "Width in eta, in crystals": np.sqrt(np.abs(found["coreUU"])),
        "Width in phi, in crystals": np.sqrt(np.abs(found["coreVV"])),
        "Hits": found["hits"],
        "Raw over generated energy": found["rawEnergy"] / truth["energy"],
    }
    parts = {"barrel": batch.objects["endcap"] == 0, "endcaps": batch.objects["endcap"] == 1}
    return {
        (name, part): "{1:.3g} ({0:.3g} to {2:.3g})".format(*np.quantile(values[rows & inside], [0.16, 0.5, 0.84]))
        for name, values in columns.items()
        for part, inside in parts.items()
    }


def main(options):
    config = sr.Config(simulation={"events": 48_000, "resonance": 125, "resonance_share": 0})
    samples = {"simulator": (), **({"Geant4": files} if (files := sorted(SAMPLES.glob("ecal/*.root"))) else {})}
    found = {
        name: shapes(sr.prepare("ecal_energy", files, out=options.scratch / name, config=config))
        for name, files in samples.items()
    }
    rows = [[", ".join(key), *(own[key] for own in found.values())] for key in found["simulator"]]
    table("Median (16% to 84%)", [["", *found], *rows])
    seconds = best_time(lambda: ShowerSimulator().simulate(np.random.default_rng(0), 5000, config.simulation))
    print(f"The simulator makes {5000 / seconds:,.0f} events a second.")
