"""What each compiled kernel gains over its plain-torch definition, in a whole piece of work that uses it.

One kernel at a time is replaced by its definition, and the same training steps or inference are timed again. Both
routes take turns in one process on one thread, and CPU time is measured, so other jobs on the machine matter little.
torch and numba choose their instructions at import, so each instruction set gets a process of its own.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from benchmarks.timing import table

import scouting_sr as sr
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.nn._kernels import cpu, plain
from scouting_sr.core.nn.tensors import to_tensors
from support.files import SAMPLES

INSTRUCTION_SETS = {
    "native": {},
    "AVX2": {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "",  # Otherwise numba adds the features of this processor to those of a Haswell.
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
    },
}

MODELS = {
    "deepsets": ("jet", "deepsets", 8192),
    "edgeconv": ("jet", "edgeconv", 4096),
    "transformer": ("jet", "transformer", 512),
    "DeepSC": ("supercluster", None, 1024),
    "DRN": ("ecal_energy", None, 1024),
}
"""The object type, the backbone, and the number of objects that are timed in inference. Training takes half as many."""

BATCH_SIZE = 256
ROUNDS = 7

DEFINITIONS = {
    "linear": {"linear": plain.linear},
    "neighbours": {
        "neighbours": lambda points, packing, k, angular: plain.neighbours(points.detach(), packing, k, angular=angular)
    },
    "edge_mean": {"edge_mean": lambda centre, neighbour, rows, _offsets: plain.edge_mean(centre, neighbour, rows)},
    "nearest": {"nearest": plain.nearest},
    "cloud_sum": {"cloud_sum": plain.cloud_sum},
    "add_rows, take_rows": {"add_rows": plain.add_rows, "take_rows": plain.take_rows},
    "pair_dots, pair_sum": {
        "pair_dots": plain.pair_dots,
        "pair_sum": lambda _size, *arguments: plain.pair_sum(*arguments),
    },
    "both_ways": {"both_ways": plain.both_ways},
    "partners": {"partners": lambda points, rows, rounds: plain.partners(points.detach(), rows.long(), rounds)},
    "add_to_endpoints": {"add_to_endpoints": plain.add_to_endpoints},
    "standardise": {"standardise": plain.standardise},
}
"""For each kernel, its functions in `cpu` and what replaces them. Two that are each other's gradient count as one."""


def make_models(folder, jet_file):
    """Write an untrained model of each kind to `folder`. The weights do not change the amount of work."""
    showers = sorted(SAMPLES.glob("ecal/*.root"))
    shower_file = showers[0] if showers else sr.simulate("supercluster", folder / "showers.root", events=10_000)
    for name, (object_type, backbone, _) in MODELS.items():
        run = sr.prepare(object_type, jet_file if object_type == "jet" else shower_file, out=folder / name)
        sr.train(run, epochs=0, backbone=backbone, device="cpu")


def training_steps(model, objects):
    """Return a function that trains for one pass over the encoded objects, in the first phase on real data."""
    phase = next(phase for phase in model.predictor.phases() if phase.parameters and not phase.synthetic)
    if phase.rows:
        objects = objects.take(np.flatnonzero(phase.rows(objects)))
    encode = phase.encode or model.predictor.encode
    with torch.no_grad():
        batches = list(encode(to_tensors(objects, model.device)).pieces(BATCH_SIZE))
    model.predictor.module.train().requires_grad_()
    optimiser = torch.optim.AdamW(phase.parameters, lr=1e-9, fused=True)

    def train():
        for batch in batches:
            loss_sum, weight_sum = phase.objective(batch)
            assert loss_sum.isfinite()
            optimiser.zero_grad()
            (loss_sum / weight_sum).backward()
            optimiser.step()

    return train


def workloads(folder):
    """Yield the name of each piece of work, and a function that does it."""
    for name, (_, _, count) in MODELS.items():
        run = folder / name
        objects = next(Dataset(run / "dataset").blocks("train", np.inf))
        objects = objects.take(np.arange(count) % len(objects))
        model = sr.load(run, device="cpu")
        yield f"{name}, inference", lambda model=model, objects=objects: model.predict(objects)
        yield f"{name}, training", training_steps(sr.load(run, device="cpu"), objects.take(slice(0, count // 2)))


def is_used(replacements, work):
    """Run the work with the replacements, which also warms them up, and return whether it called any."""
    spies = {name: mock.Mock(side_effect=function) for name, function in replacements.items()}
    with mock.patch.multiple(cpu, **spies):
        work()
    return any(spy.called for spy in spies.values())


def cpu_seconds(work, replacements=None):
    """Return the CPU time of the work, with these functions of `cpu` replaced."""
    with mock.patch.multiple(cpu, **replacements) if replacements else contextlib.nullcontext():
        start = time.process_time()
        work()
        return time.process_time() - start


def gains(work):
    """Return for each kernel that the work uses the share of its time that the kernel saves: 1 - compiled / plain."""
    work()
    ratios = {kernel: [] for kernel, replacements in DEFINITIONS.items() if is_used(replacements, work)}
    for _ in range(ROUNDS):
        compiled_seconds = min(cpu_seconds(work), cpu_seconds(work))
        for kernel, samples in ratios.items():
            samples.append(compiled_seconds / cpu_seconds(work, DEFINITIONS[kernel]))
    return {kernel: 1 - statistics.median(samples) for kernel, samples in ratios.items()}


def measure(folder, instruction_set):
    """Print the gains under the instruction set that this process was started with."""
    torch.set_num_threads(1)
    rows = [["", *DEFINITIONS]]
    for name, work in workloads(folder):
        gain_of = gains(work)
        rows.append([name, *(f"{gain_of[kernel]:.0%}" if kernel in gain_of else "" for kernel in DEFINITIONS)])
    table(f"CPU time that each kernel saves, {instruction_set} ({torch.backends.cpu.get_cpu_capability()})", rows)


def main(options):
    folder = options.scratch / "kernels"
    folder.mkdir(exist_ok=True)
    make_models(folder, options.files[0])
    search_path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    for name, variables in INSTRUCTION_SETS.items():
        environment = os.environ | variables | {"OMP_NUM_THREADS": "1", "PYTHONPATH": search_path}
        subprocess.run([sys.executable, "-m", "benchmarks.kernels", folder, name], env=environment, check=True)


if __name__ == "__main__":
    measure(Path(sys.argv[1]), sys.argv[2])
