"""The speed of the lepton networks beside the same ones in monotonicnetworks, and through each interface."""

import functools

import torch
from benchmarks import interfaces, stock
from benchmarks.timing import best_time, table
from torch.nn.utils import parametrize

import scouting_sr as sr
from support.files import SAMPLES


def network_times(ours, reference, n_tracks, device):
    """Return a table's cells that compare the two networks alone, on inputs that are already rescaled."""
    inputs = torch.rand(n_tracks, ours.monotone.shape[1], device=device)
    repeats = 20 if n_tracks > 1000 else 300
    with torch.inference_mode():
        assert torch.allclose(ours(inputs.T)[0], reference(inputs)[:, 0], atol=1e-3)
        our_time = best_time(functools.partial(ours, inputs.T.contiguous()), repeats)
        reference_time = best_time(functools.partial(reference, inputs), repeats)
        with parametrize.cached():
            cached_time = best_time(functools.partial(reference, inputs), repeats)
    cells = [f"{1e6 * our_time:,.0f}"]
    for seconds in (reference_time, cached_time):
        cells += [f"{1e6 * seconds:,.0f}", f"{seconds / our_time:.1f}"]
    return cells


def scoring_rates(model, reference, n_tracks=1_000_000):
    """Return a table's cells that compare our whole model with the reference network at its best batch size."""
    names = model.predictor.inputs[sr.OBJECTS]
    inputs = torch.rand(n_tracks, len(names))
    batch = sr.Batch({sr.OBJECTS: sr.Table(dict(zip(names, inputs.T.contiguous().numpy(), strict=True)))})
    inputs = inputs.to(model.device)

    def run_reference(batch_size):
        return [reference(piece) for piece in inputs.split(batch_size)]

    with torch.inference_mode(), parametrize.cached():
        reference_time = min(best_time(functools.partial(run_reference, size)) for size in (4096, 32_768, n_tracks))
    our_time = best_time(lambda: model.predict(batch))
    return f"{n_tracks / our_time:,.0f}", f"{n_tracks / reference_time:,.0f}", f"{reference_time / our_time:.1f}"


def main(options):
    network_rows = [["", "tracks", "ours: µs", "monotonicnetworks", "ratio", "with its weights cached", "ratio"]]
    scoring_rows = [["", "ours: tracks/s", "monotonicnetworks", "ratio"]]
    runs = {}
    for lepton in ("muon", "electron"):
        name = f"{lepton}_id"
        path = SAMPLES / "lepton" / f"{lepton}.root"
        if not path.exists():
            path = sr.simulate(name, options.scratch / f"{name}.root", events=50_000)
        run = sr.train(sr.prepare(name, path, out=options.scratch / name), epochs=2, device=options.device)
        runs[name] = (run, path)

        model = sr.load(run, device=options.device)
        ours = model.predictor.network
        reference = stock.lipschitz(ours).to(options.device)
        for n_tracks in (1, 1000, 40_000):
            network_rows.append([name, f"{n_tracks:,}", *network_times(ours, reference, n_tracks, options.device)])
        scoring_rows.append([name, *scoring_rates(model, reference)])
    table("The Lipschitz networks from rescaled inputs", network_rows)
    table(
        "A million tracks: ours from raw features to flags, theirs the network alone, cached and in its best pieces",
        scoring_rows,
    )
    interfaces.show(options, runs)
