"""Speed and memory, as ratios within one run. `make bench ARGS="--help"` lists the options."""

import argparse
import logging
import platform
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import torch
from benchmarks import (
    calorimeter,
    commands,
    interfaces,
    kernels,
    lipschitz,
    losses,
    memory,
    network,
    pileup,
    results,
    scale,
    showers,
    spectra,
)

import scouting_sr as sr
from support.files import SAMPLES

PARTS = {
    part.__name__.rpartition(".")[2]: part.main
    for part in (
        network,
        calorimeter,
        lipschitz,
        kernels,
        commands,
        interfaces,
        memory,
        scale,
        results,
        pileup,
        showers,
        spectra,
        losses,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        default=["network", "calorimeter", "lipschitz", "commands", "interfaces"],
        help=f"any of: {', '.join(PARTS)}",
    )
    parser.add_argument("--files", nargs="+", type=Path, help="paired files in the replay layout")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--no-compile", action="store_true", help="skip torch.compile for weaver, which takes minutes")
    parser.add_argument("--epochs", type=int, default=3, help="for the part scale")
    options = parser.parse_args()
    logging.disable()
    with tempfile.TemporaryDirectory() as scratch:
        options.scratch = Path(scratch)
        options.files = options.files or sorted(SAMPLES.glob("replay/*.root"))
        if not options.files:
            options.files = [sr.simulate("all", options.scratch / "toy.root", events=30_000)]
        where = torch.cuda.get_device_name() if options.device != "cpu" else platform.machine()
        print(
            f"{where}, {torch.get_num_threads()} threads, torch {torch.__version__}; "
            f"{', '.join(f.name for f in options.files)}"
        )
        for part in options.parts:
            PARTS[part](options)


if __name__ == "__main__":
    main()
