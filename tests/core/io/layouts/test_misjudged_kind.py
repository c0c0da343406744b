"""Version 0.1.0 took other experiments' simulation for data. Its models must stay usable on those files."""

import json

import numpy as np
import pytest

import scouting_sr as sr
from scouting_sr.schemas.manifest import ModelManifest
from support.files import PROJECT, read, take, without, write


def as_released(run):
    """Take the files' checksums out of a model, since version 0.1.0 recorded none."""
    path = run / "model" / "model.json"
    manifest, _ = ModelManifest.load(path)
    origin = manifest.origin.replace(files=[file.replace(checksum=None) for file in manifest.origin.files])
    path.write_text(json.dumps(manifest.replace(origin=origin).document()))


def test_only_a_released_model_of_data_takes_simulation_that_was_then_unrecognised():
    events = without(read(PROJECT / "tests/data/format1/all_types/objects.root"), "genWeight", "HLTCand_*")
    events |= {"run": np.full(len(events["run"]), 410_000, "u4")}
    config = sr.Config(data={"min_pairs": 1})
    run = sr.train(sr.prepare("jet", write("train.root", take(events, slice(30))), config=config), epochs=0)
    simulated = write("mc.root", events | {"mcChannelNumber": np.full(len(events["run"]), 410_470)})
    with pytest.raises(sr.ApplyError, match="is simulation, and the model was trained on data"):
        sr.apply(simulated, run, "friends")
    as_released(run)
    assert sr.apply(simulated, run, "friends")[0].output.exists()
    assert sr.prepare("met", simulated, models=run, config=config).exists()
    assert not sr.evaluate(run, simulated, out="judged").metrics["simulation"]
    with pytest.raises(sr.ApplyError, match="is simulation, and the model was trained on data"):
        sr.apply(write("cms.root", events | {"genWeight": np.ones(len(events["run"]))}), run, "friends")
