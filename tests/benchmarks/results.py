"""Jets and electrons with the default settings and three seeds, beside the paper's configuration and the baselines."""

import time

import numpy as np
from benchmarks.timing import table

import scouting_sr as sr

SEEDS = (0, 1, 2)


def span(values, form="{:.1%}"):
    values = list(values)
    return f"{form.format(min(values))} to {form.format(max(values))}"


def review(name, runs):
    """Each range is over the seeds, and over the outputs or bins."""
    errors = [found for run in runs for found in run["uncertainties"].values()]
    checks = [check for run in runs for check in run["checks"].values()]
    peaks = [
        check["corrected"]["position"] / (check.get("offline") or {"position": 1})["position"] - 1 for check in checks
    ]
    drifts = [run["drift"]["all objects"]["removed"] or 0 for run in runs if run.get("drift")]
    rows = {
        "within one sigma": span(found["coverage"] for found in errors),
        "in quartiles": span(x for found in errors for axis in found["quartiles"].values() for x in axis["coverage"]),
        "closure in corrected pt": span(
            (x - 1 for run in runs for x in run["closure"]["pt"]["flattened"]["response"]), "{:+.2%}"
        ),
        "time dependence removed": span(drifts) if drifts else "no clock",
        f"peak of the {next(iter(runs[0]['checks']))}": span(peaks, "{:+.2%}"),
        "scale uncertainty": span((x for run in runs for x in run["scale_uncertainty"]["total"]), "{:.2%}"),
    }
    table(f"{name}: the review", [["", ""], *rows.items()])


def main(options):
    for name in ("jet", "electron"):
        rows = [["", "test loss", "paper region", "first target's mean absolute", "training: s"]]

        def run(label, config="default", baselines=False, name=name, rows=rows, **settings):
            folder = sr.prepare(name, options.files, out=options.scratch / f"{name} {label}", config=config)
            start = time.perf_counter()
            sr.train(folder, device=options.device, **settings)
            seconds = time.perf_counter() - start
            found = sr.evaluate(folder, baselines=baselines, device=options.device).metrics
            first = next(iter(found["targets"].values()))["corrected"]["mae"]
            losses = (found["loss"]["test"], found["regions"]["paper"]["loss"])
            rows.append([label, *(f"{loss:.3f}" for loss in losses), f"{first:.4f}", f"{seconds:.0f}"])
            return found

        runs = [run(f"seed {seed}", seed=seed, baselines=not seed) for seed in SEEDS]
        rows.append(["mean", "", f"{np.mean([found['regions']['paper']['loss'] for found in runs]):.4f}", "", ""])
        run("natural spectrum", sr.Config(training={"spectrum": "natural"}))
        run("paper", "paper")
        for backbone in ("edgeconv", "transformer"):
            run(backbone, backbone=backbone)
        for label, found in runs[0]["baselines"].items():
            rows.append(
                [
                    label,
                    f"{found['loss']:.3f}",
                    f"{found['regions']['paper']:.3f}",
                    f"{next(iter(found['mae'].values())):.4f}",
                    "",
                ]
            )
        table(f"{name}: losses", rows)
        review(name, runs)
