"""How `all_types` was written. Run it with version 0.1.0 (commit 762b52f), in an empty folder.

That version records absolute paths. The two functions that make them are replaced here, so that the files can be
published. Nothing else differs from what a user of 0.1.0 has on disk.
"""

import os
import shutil
from pathlib import Path

import scouting_sr as sr
from scouting_sr.core.io import paths
from scouting_sr.core.model.model import Model, Pointer

CORRECTED_TYPES = ["jet", "electron", "photon", "muon", "tau"]


def record_relative_paths():
    absolute_matches = paths._matches
    paths._matches = lambda item: [os.path.relpath(name) for name in absolute_matches(item)]
    Model.pointer = lambda model: Pointer(
        model.folder, model.hash, tuple((name, stage.pointer()) for name, stage in model.stages.items())
    )


def train(name, file, *, folder=None, models=(), config=None, epochs=10, backbone=None):
    run = sr.prepare(name, file, out=Path("models", folder or name), models=models, config=config)
    return sr.train(run, epochs=epochs, backbone=backbone, device="cpu")


def write_corrected_types():
    sr.simulate([*CORRECTED_TYPES, "met"], "training/objects.root", events=2500, seed=1)
    sr.simulate([*CORRECTED_TYPES, "met"], "objects.root", events=40, seed=2)
    first_stages = [train(name, "training/objects.root") for name in CORRECTED_TYPES]
    met = train("met", "training/objects.root", models=first_stages)
    paper = train("jet", "training/objects.root", folder="jet_paper", config="paper", epochs=3)
    transformer = train("jet", "training/objects.root", folder="jet_transformer", backbone="transformer", epochs=3)
    models = [*first_stages, met, f"PaperJet={paper}", f"TransformerJet={transformer}"]
    sr.apply("objects.root", models, "friends", device="cpu")
    sr.apply("objects.root", models, "friends", device="cpu", format="parquet")
    sr.simulate([*CORRECTED_TYPES, "met"], "training/few.root", events=250, seed=3)
    sr.prepare("met", "training/few.root", out="datasets/met", models=first_stages)


def write_ecal():
    sr.simulate("supercluster", "training/ecal.root", events=600, seed=1)
    sr.simulate("supercluster", "ecal.root", events=40, seed=2)
    supercluster = train("supercluster", "training/ecal.root", epochs=3)
    chained = train("ecal_energy", "training/ecal.root", models=[supercluster], epochs=3)
    alone = train("ecal_energy", "training/ecal.root", folder="ecal_energy_mustache", epochs=3)
    sr.apply("ecal.root", [supercluster, chained, f"Alone={alone}", "Mustache=mustache"], "friends", device="cpu")


def write_leptons():
    for name in ("muon_id", "electron_id"):
        sr.simulate(name, f"training/{name}.root", events=3000, seed=1)
        sr.simulate(name, f"{name}.root", events=100, seed=2)
        sr.apply(f"{name}.root", train(name, f"training/{name}.root", epochs=3), "friends", device="cpu")


if __name__ == "__main__":
    record_relative_paths()
    write_corrected_types()
    write_ecal()
    write_leptons()
    for bulky in ["training", *Path("models").glob("*/dataset")]:
        shutil.rmtree(bulky)
