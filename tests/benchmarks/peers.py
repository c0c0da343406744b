"""The paper's network as others build it, in every mode that may be their fastest."""

import io
import logging
import warnings

import numpy as np
import onnxruntime
import torch
from benchmarks.timing import best_time
from torch_geometric.nn import EdgeConv, global_mean_pool
from weaver.nn.model.ParticleNet import ParticleNet

from scouting_sr.core.nn._kernels.operations import neighbours
from scouting_sr.core.nn._kernels.packing import Packing
from scouting_sr.core.nn.tensors import to_tensors

K = 16


def inference(network, batches):
    def work():
        with torch.inference_mode():
            for batch in batches:
                network(*batch)

    return best_time(work, repeats=2)


def training(network, batches, loss, bfloat16=False):
    parameters = list(network.train().requires_grad_().parameters())
    optimiser = torch.optim.AdamW(parameters, 1e-5, fused=True)

    def work():
        for batch in batches:
            optimiser.zero_grad()
            with torch.autocast(parameters[0].device.type, torch.bfloat16, enabled=bfloat16):
                value = loss(batch)
            value.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 5, foreach=True)
            optimiser.step()

    return best_time(work, repeats=2)


def bucketed(jets, size, device):
    """weaver's best case: jets sorted by length, and each batch trimmed to its longest (k + 1 at least)."""
    batches = []
    for batch in jets.take(np.argsort(np.diff(jets.inputs["particles"].offsets))).pieces(size):
        particles = batch.inputs["particles"]
        counts = np.diff(particles.offsets)
        mask = np.arange(max(counts.max(), K + 1)) < counts[:, None]
        padded = []
        for columns in (particles["position"][:, :2], particles["features"]):
            values = np.zeros((*mask.shape, columns.shape[1]), "f4")
            values[mask] = columns
            padded.append(torch.tensor(values, device=device).transpose(1, 2).contiguous())
        batches.append((*padded, torch.tensor(mask[:, None], device=device)))
    return batches


def particle_net(inputs, device, cpu_gather):
    """No fusion layer and no high-level features: it does no more than ours."""
    network = ParticleNet(inputs, 6, [(K, (64, 64))] * 2, [(128, 0.1)], use_fusion=False, trim=False)
    for block in network.edge_convs:
        block.get_graph_feature.keywords["cpu_mode"] = cpu_gather
    return network.to(device)


def as_onnx(network, example):
    graph, names = io.BytesIO(), ["points", "features", "mask"]
    with warnings.catch_warnings(action="ignore"):
        axes = {name: {0: "jets", 2: "particles"} for name in names}
        torch.onnx.export(network.eval(), example, graph, input_names=names, dynamic_axes=axes, dynamo=False)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph.getvalue(), settings)
    return lambda *batch: session.run(None, {name: part.numpy() for name, part in zip(names, batch, strict=True)})


def weaver(jets, sizes, device, compiled):
    """Seconds by job and mode. The batch size is chosen eagerly, and then also tried with its neighbours."""
    logging.disable()
    inputs, on_cpu = jets.inputs["particles"]["features"].shape[1], device.type == "cpu"
    batches, times = {size: bucketed(jets, size, device) for size in sizes}, {"inference": {}, "training": {}}
    for cpu_gather in (False, True) if on_cpu else (False,):
        network = particle_net(inputs, device, cpu_gather)
        modes = {"eager": network} | (
            {"compiled": torch.compile(network, dynamic=True)} if compiled and not cpu_gather else {}
        )
        for mode, run in modes.items():
            for size in sizes:
                label, own = f"{mode}{', CPU gather' * cpu_gather}, batch {size}", batches[size]
                times["inference"][label] = inference(run.eval(), own)
                for bfloat16 in (False, True):
                    seconds = training(run, own, lambda b, run=run: run(*b).float().square().mean(), bfloat16)
                    times["training"][label + ", bfloat16" * bfloat16] = seconds
        if on_cpu:
            session = as_onnx(network, batches[sizes[0]][-1])
            for size in sizes:
                times["inference"][f"ONNX{', CPU gather' * cpu_gather}, batch {size}"] = inference(
                    session, batches[size]
                )
    return times


class Geometric(torch.nn.Module):
    """Its own neighbour search needs torch-cluster, so it is given ours."""

    def __init__(self, inputs):
        super().__init__()
        linear, relu = torch.nn.Linear, torch.nn.ReLU
        self.edges = torch.nn.ModuleList(
            EdgeConv(torch.nn.Sequential(linear(2 * n, 64), relu(), linear(64, 64)), "mean") for n in (inputs, 64)
        )
        self.shortcuts = torch.nn.ModuleList(linear(n, 64) for n in (inputs, 64))
        self.head = torch.nn.Sequential(linear(64, 128), relu(), linear(128, 6))

    def forward(self, particles):
        x, packing = particles["features"], Packing.of(particles)
        for number, (edge, shortcut) in enumerate(zip(self.edges, self.shortcuts, strict=True)):
            rows = neighbours(x if number else particles["position"][:, :2], packing, K, angular=not number)
            i, slot = (rows >= 0).nonzero().T
            x = (edge(x, torch.stack([rows[i, slot].long(), i])) + shortcut(x)).relu()
        return self.head(global_mean_pool(x, packing.owners, packing.clouds))


def geometric(jets, sizes, device):
    network, times = (
        Geometric(jets.inputs["particles"]["features"].shape[1]).to(device),
        {"inference": {}, "training": {}},
    )
    for size in sizes:
        batches = [(batch.inputs["particles"],) for batch in to_tensors(jets, device).pieces(size)]
        times["inference"][f"batch {size}"] = inference(network.eval(), batches)
        times["training"][f"batch {size}"] = training(network, batches, lambda b: network(*b).square().mean())
    return times
