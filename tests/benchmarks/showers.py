"""The shower simulator beside the Geant4 sample: photons of 25 to 100 GeV in Mustache superclusters."""

import numpy as np
from benchmarks.timing import best_time, table

import scouting_sr as sr
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.plugins.ecal.energy.baseline import shower_variables
from scouting_sr.plugins.ecal.simulation import ShowerSimulator
from support.files import SAMPLES


def shapes(run):
    """Return the median and the 16-84% range of some shower shapes, in the barrel and the endcaps, as text."""
    batch = next(Dataset(run / "dataset").blocks("test", np.inf))
    truth = batch.labels["objects"]
    variables = shower_variables(batch)
    rows = (truth["flavour"] == 22) & (truth["pt"] > 25) & (truth["pt"] < 100)
    columns = {
        "Share of the largest hit": variables["largest"],
        "Share of the 3 x 3": variables["r9"],
        "Width in eta, in crystals": np.sqrt(np.abs(variables["coreEtaEta"])),
        "Width in phi, in crystals": np.sqrt(np.abs(variables["corePhiPhi"])),
        "Hits": variables["hits"],
        "Raw over generated energy": variables["rawEnergy"] / truth["energy"],
    }
    parts = {"barrel": batch.objects["endcap"] == 0, "endcaps": batch.objects["endcap"] == 1}
    return {
        (name, part): "{1:.3g} ({0:.3g} to {2:.3g})".format(*np.quantile(values[rows & inside], [0.16, 0.5, 0.84]))
        for name, values in columns.items()
        for part, inside in parts.items()
    }


def main(options):
    config = sr.Config(simulation={"events": 48_000, "resonance": 125, "resonance_share": 0})
    samples = {"simulator": ()}
    geant4_files = sorted(SAMPLES.glob("ecal/*.root"))
    if geant4_files:
        samples["Geant4"] = geant4_files
    columns = {
        name: shapes(sr.prepare("ecal_energy", files, out=options.scratch / name, config=config))
        for name, files in samples.items()
    }
    rows = [[", ".join(key), *(column[key] for column in columns.values())] for key in columns["simulator"]]
    table("Median (16% to 84%)", [["", *columns], *rows])
    seconds = best_time(lambda: ShowerSimulator().simulate(np.random.default_rng(0), 5000, config.simulation))
    print(f"The simulator makes {5000 / seconds:,.0f} events a second.")
