"""Our network beside weaver-core's ParticleNet of the same size, on the same jets and threads."""

import itertools

import numpy as np
import torch
from benchmarks.timing import best_time, table
from weaver.nn.model.ParticleNet import ParticleNet

import scouting_sr as sr
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.networks.tensors import to_arrays, to_tensors

K = 16


def encoded_jets(options, count):
    run = sr.train(sr.prepare("jet", options.files, out=options.scratch / "paper", config="paper"), epochs=0)
    predictor = sr.load(run).predictor
    jets = next(Dataset(run / "dataset").blocks("train", np.inf))
    jets = jets.take(np.random.default_rng(0).permutation(np.arange(count) % len(jets)))
    with torch.no_grad():
        return predictor.to(options.device), to_arrays(predictor.encode(to_tensors(jets, options.device)))


def bucketed(jets, size, device):
    """weaver's best case: jets sorted by length, and each batch trimmed to its longest (k + 1 at least)."""
    batches = []
    for batch in jets.take(np.argsort(np.diff(jets.inputs["particles"].offsets))).pieces(size):
        particles = batch.inputs["particles"]
        counts = np.diff(particles.offsets)
        mask = np.arange(max(counts.max(), K + 1)) < counts[:, None]
        padded = []
        for name in ("position", "features"):
            values = np.zeros((*mask.shape, particles[name].shape[1]), "f4")
            values[mask] = particles[name]
            padded.append(torch.tensor(values, device=device).transpose(1, 2).contiguous())
        batches.append((*padded, torch.tensor(mask[:, None], device=device)))
    return batches


def particle_net(inputs, device, cpu_gather=False):
    """No fusion layer and no high-level features: it does no more than ours."""
    network = ParticleNet(inputs, 6, [(K, (64, 64))] * 2, [(128, 0.1)], use_fusion=False, trim=False)
    for block in network.edge_convs:
        block.get_graph_feature.keywords["cpu_mode"] = cpu_gather
    return network.to(device)


def inference(network, batches):
    def work():
        with torch.inference_mode():
            for batch in batches:
                network(*batch)

    network.eval()
    return best_time(work)


def training(network, batches, loss):
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)

    def work():
        for batch in batches:
            optimiser.zero_grad()
            loss(batch).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 5, foreach=True)
            optimiser.step()

    network.train()
    return best_time(work, repeats=2)


def main(options):
    device, on_cpu = torch.device(options.device), options.device == "cpu"
    count, sizes = (4096, (64, 128, 256, 512)) if on_cpu else (65_536, (512, 2048, 4096))
    predictor, jets = encoded_jets(options, count)
    inputs = jets.inputs["particles"]["features"].shape[1]
    times = {(who, job): {} for who in ("weaver", "ours") for job in ("inference", "training")}
    for size, cpu_gather in itertools.product(sizes, (False, True) if on_cpu else (False,)):
        batches, network = bucketed(jets, size, device), particle_net(inputs, device, cpu_gather)
        mode = f"batch {size}" + ", CPU gather" * cpu_gather
        times["weaver", "inference"][mode] = inference(network, batches)
        times["weaver", "training"][mode] = training(network, batches, lambda b, net=network: net(*b).square().mean())
    (phase,) = predictor.phases()
    for size in sizes:
        batches = list(to_tensors(jets, device).pieces(size))
        times["ours", "inference"][f"batch {size}"] = inference(predictor.network, [(b.inputs,) for b in batches])
        times["ours", "training"][f"batch {size}"] = training(
            predictor, batches, lambda b: torch.div(*phase.objective(b))
        )
    rows = [["", "weaver's best mode", "jets/s", "ours", "jets/s", "ratio"]]
    for job in ("inference", "training"):
        (theirs, slow), (ours, fast) = (
            min(times[who, job].items(), key=lambda item: item[1]) for who in ("weaver", "ours")
        )
        rows.append([job, theirs, f"{count / slow:,.0f}", ours, f"{count / fast:,.0f}", f"{slow / fast:.1f}"])
    table(f"The paper's network, on clouds of {jets.inputs['particles'].size / count:.1f} particles on average", rows)
