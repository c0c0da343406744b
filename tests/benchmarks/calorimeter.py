"""DeepSC and the DRN beside the same networks from torch-geometric's layers, and through each interface."""

import contextlib
import functools

import numpy as np
import torch
from benchmarks import interfaces, stock
from benchmarks.timing import best_time, table

import scouting_sr as sr
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.nn._kernels.packing import Packing
from scouting_sr.core.nn.tensors import to_tensors
from scouting_sr.plugins.ecal.supercluster.network import WindowTensors
from support.files import SAMPLES

OBJECTS = 4096


def deepsc_outputs(network, encoded):
    """Return the outputs of all three heads as one vector."""
    windows = WindowTensors.of(encoded)
    share = encoded["members"]["share"]
    graph, logits = network.assign(windows)
    correction = network.log_correction(graph, (logits > 0).float(), share, windows)
    return torch.cat([logits, correction, network.flavour(graph, share, windows).flatten()])


def drn_outputs(network, encoded):
    hits = encoded["crystals"]
    return network(hits["features"], hits["share"], Packing.of(hits), encoded["objects"]["features"]).flatten()


PEERS = {"supercluster": (stock.deepsc, deepsc_outputs), "ecal_energy": (stock.StockReduction, drn_outputs)}


def rate(network, outputs, encoded, training):
    """Return the objects per second, at the best of several batch sizes."""
    optimiser = torch.optim.AdamW(network.train(training).parameters(), 1e-9, fused=True)

    def run(pieces):
        for piece in pieces:
            with torch.set_grad_enabled(training):
                out = outputs(network, piece.inputs)
            if training:
                optimiser.zero_grad()
                out.square().mean().backward()
                optimiser.step()

    sizes = (256, 1024) if training else (128, 512, 2048)
    return max(len(encoded) / best_time(functools.partial(run, list(encoded.pieces(size))), 2) for size in sizes)


def main(options):
    files = sorted(SAMPLES.glob("ecal/*.root"))
    files = files or [sr.simulate("supercluster", options.scratch / "showers.root", events=20_000)]
    rows, runs = [["", "ours: objects/s", "torch-geometric", "ratio"]], []
    for name, (peer, outputs) in PEERS.items():
        runs.append(sr.train(sr.prepare(name, files, out=options.scratch / name), epochs=1, device=options.device))
        model = sr.load(runs[-1], device=options.device)
        batch = next(next(Dataset(runs[-1] / "dataset").blocks("test", np.inf)).pieces(OBJECTS))
        with torch.no_grad():
            encoded = model.predictor.encode(to_tensors(batch, model.device))
        ours = model.predictor.network.requires_grad_()
        for training in (False, True):
            rates = []
            for network, context in (
                (ours, contextlib.nullcontext),
                (peer(ours).to(model.device), stock.stock_operations),
            ):
                with context():
                    rates.append(rate(network, outputs, encoded, training))
            label = f"{name}, {'training' if training else 'inference'}"
            rows.append([label, *(f"{value:,.0f}" for value in rates), f"{rates[0] / rates[1]:.1f}"])
    table(f"The ECAL networks from encoded features, on {files[0].name}", rows)
    interfaces.show(options, {run.name: (run, files[-1]) for run in runs})
