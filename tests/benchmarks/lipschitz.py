"""The lepton networks beside the same ones in monotonicnetworks, and through each interface."""

import functools

import torch
from benchmarks import interfaces, stock
from benchmarks.timing import best_time, table
from torch.nn.utils import parametrize

import scouting_sr as sr
from support.files import SAMPLES


def scoring(model, theirs, size=1_000_000):
    x = torch.rand(size, len(model.predictor.inputs["objects"]))
    batch = sr.Batch(
        {"objects": sr.Table(dict(zip(model.predictor.inputs["objects"], x.T.contiguous().numpy(), strict=True)))}
    )
    x = x.to(model.device)
    with torch.inference_mode(), parametrize.cached():
        peer = min(best_time(lambda n=n: [theirs(piece) for piece in x.split(n)]) for n in (4096, 32_768, size))
    own = best_time(lambda: model.predict(batch))
    return f"{size / own:,.0f}", f"{size / peer:,.0f}", f"{peer / own:.1f}"


def main(options):
    rows = [["", "tracks", "ours: µs", "monotonicnetworks", "ratio", "with its weights cached", "ratio"]]
    runs, whole = {}, [["", "ours: tracks/s", "monotonicnetworks", "ratio"]]
    for lepton in ("muon", "electron"):
        name, path = f"{lepton}_id", SAMPLES / "lepton" / f"{lepton}.root"
        path = path if path.exists() else sr.simulate(name, options.scratch / f"{name}.root", events=50_000)
        run = sr.train(sr.prepare(name, path, out=options.scratch / name), epochs=2, device=options.device)
        model = sr.load(run, device=options.device)
        ours = model.predictor.network
        theirs = stock.lipschitz(ours).to(options.device)
        for size in (1, 1000, 40_000):
            x, repeats = torch.rand(size, ours.monotone.shape[1], device=options.device), 20 if size > 1000 else 300
            with torch.inference_mode():
                assert torch.allclose(ours(x.T)[0], theirs(x)[:, 0], atol=1e-3)
                own, plain = (
                    best_time(work, repeats)
                    for work in (functools.partial(ours, x.T.contiguous()), functools.partial(theirs, x))
                )
                with parametrize.cached():
                    cached = best_time(functools.partial(theirs, x), repeats)
            times = [
                f"{1e6 * own:,.0f}",
                f"{1e6 * plain:,.0f}",
                f"{plain / own:.1f}",
                f"{1e6 * cached:,.0f}",
                f"{cached / own:.1f}",
            ]
            rows.append([name, f"{size:,}", *times])
        runs[name] = (run, path)
        whole.append([name, *scoring(model, theirs)])
    table("The Lipschitz networks from rescaled inputs", rows)
    table(
        "A million tracks: ours from raw features to flags, theirs the network alone, cached and in its best pieces",
        whole,
    )
    interfaces.show(options, runs)
