"""Each of our networks beside weaver's ParticleNet and torch-geometric's EdgeConv, on the same jets and threads."""

import numpy as np
import torch
from benchmarks import peers
from benchmarks.timing import best_time, table

import scouting_sr as sr
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.nn.tensors import to_arrays, to_tensors
from scouting_sr.plugins.jet import JET

LARGE = {"pt_min": 1100, "pt_max": 3000, "pileup": 30}
"""The toy simulation's settings for clouds of about 50 particles."""
JOBS = ("inference", "training")


def untrained(options, files, name, backbone, count):
    """A model, and so many raw and encoded jets. Every model gets the jets of the paper's selection."""
    paper = JET.variant("paper")
    same_jets = JET.replace(
        selection=paper.selection,
        task=JET.task.replace(match=paper.task.match, offline_selection=paper.task.offline_selection),
    )
    declaration, config = (JET, "paper") if name == "paper" else (same_jets, "default")
    run = sr.prepare(declaration, files, out=options.scratch / "network", config=config, overwrite=True)
    model = sr.load(sr.train(run, epochs=0, backbone=backbone), device=options.device)
    jets = next(Dataset(run / "dataset").blocks("train", np.inf))
    jets = jets.take(np.random.default_rng(0).permutation(max(count, len(jets)))[:count] % len(jets))
    with torch.no_grad():
        return model, jets, to_arrays(model.predictor.encode(to_tensors(jets, model.device)))


def ours(model, encoded, sizes):
    predictor, times = model.predictor, {job: {} for job in JOBS}
    objective = predictor.phases()[0].objective
    for size in sizes:
        batches = list(to_tensors(encoded, model.device).pieces(size))
        times["inference"][f"batch {size}"] = peers.inference(predictor.eval().network, [(b.inputs,) for b in batches])
        for bfloat16 in (False, True) if model.device.type == "cuda" else (False,):
            predictor.train()
            seconds = peers.training(predictor.network, batches, lambda b: torch.div(*objective(b)), bfloat16)
            times["training"][f"batch {size}" + ", bfloat16" * bfloat16] = seconds
    predictor.eval()
    return times


def product_rate(device):
    matrix = torch.randn(2048, 2048, device=device)
    return 2 * 2048**3 / best_time(lambda: matrix @ matrix) / 1e9


def compare(options, files, theirs, own):
    """`theirs` and `own` are each a number of jets and the batch sizes to try."""
    device, rates, whole = torch.device(options.device), {}, {}
    for name, backbone in {
        "paper": None,
        "default": None,
        "default, edgeconv": "edgeconv",
        "default, transformer": "transformer",
    }.items():
        count = own[0] // (4 if backbone == "transformer" else 1)
        model, raw, encoded = untrained(options, files, name, backbone, count)
        rates[name] = (count, ours(model, encoded, own[1]))
        whole[name] = count / best_time(lambda model=model, raw=raw: model.predict(raw), 5)
        if name == "paper":
            jets = encoded.take(slice(0, theirs[0]))
    rates["torch-geometric"] = (theirs[0], peers.geometric(jets, theirs[1], device))
    rates["weaver"] = (theirs[0], peers.weaver(jets, theirs[1], device, not options.no_compile))

    best = {
        (name, job): max((count / seconds, mode) for mode, seconds in times[job].items())
        for name, (count, times) in rates.items()
        for job in JOBS
    }
    rows = [
        [
            "",
            *(f"{job}: {column}" for job in JOBS for column in ("jets/s", "over weaver")),
            "from raw columns: jets/s",
            "best modes",
        ]
    ]
    for name in rates:
        figures = [
            text
            for job in JOBS
            for text in (f"{best[name, job][0]:,.0f}", f"{best[name, job][0] / best['weaver', job][0]:.1f}")
        ]
        rows.append(
            [
                name,
                *figures,
                f"{whole[name]:,.0f}" if name in whole else "",
                "; ".join(best[name, job][1] for job in JOBS),
            ]
        )
    particles = jets.inputs["particles"]
    table(f"Networks, on clouds of {particles.size / len(jets):.1f} particles on average", rows)
    for job, times in rates["weaver"][1].items():
        kinds = {
            (mode.split(",")[0] + " bfloat16" * ("bfloat16" in mode)): s
            for mode, s in sorted(times.items(), key=lambda item: -item[1])
        }
        print(f"  weaver's {job}, jets/s:", ", ".join(f"{kind} {theirs[0] / s:,.0f}" for kind, s in kinds.items()))
    operations = 2 * particles.size / len(jets) * (3 * particles["features"].shape[1] + 5 * 64) * 64
    print(
        f"  The paper's network does {operations * best['paper', 'inference'][0] / 1e9:.0f} GFLOP/s of products;"
        f" torch multiplies large matrices at {product_rate(device):.0f}.",
        flush=True,
    )


def main(options):
    large = sr.simulate("jet", options.scratch / "large.root", events=9000, config=sr.Config(simulation=LARGE))
    if options.device == "cpu":
        compare(options, options.files, (1024, (32, 64, 128, 256)), (16_384, (128, 256, 512, 1024, 2048)))
        compare(options, [large], (384, (16, 32, 64)), (4096, (64, 128, 256, 512)))
    else:
        for files in (options.files, [large]):
            compare(options, files, (32_768, (512, 2048, 4096)), (65_536, (512, 2048, 4096)))
