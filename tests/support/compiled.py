"""Run each compiled loop once, so that its machine code is on disk."""

import logging
import os
import tempfile
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import scouting_sr as sr

if __name__ == "__main__":
    logging.disable()
    config = sr.Config(simulation={"events": 400}, training={"epochs": 1})
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("jet", "electron", "supercluster", "ecal_energy"):
            sr.train(sr.prepare(name, out=Path(scratch, name), config=config), device="cpu")
