"""The parts of a report that do not depend on the task."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.evaluation.statistics import wilson
from scouting_sr.core.interfaces.evidence import Setup
from scouting_sr.core.interfaces.results import Section
from scouting_sr.core.interfaces.tables import OBJECTS
from scouting_sr.core.interfaces.task import Task
from scouting_sr.schemas.fields import Schema
from scouting_sr.schemas.manifest import CutFlow, ModelManifest, Origin

_FILES_SHOWN = 12


def data_sections(flow: CutFlow, metrics: Mapping[str, Any], setup: Setup) -> Iterator[Section]:
    rows = [["Step", "Dropped", "Left"]]
    for counts in (flow.events, flow.objects):
        (first, left), *drops = counts.items()
        rows.append([first.capitalize(), "", f"{left:,}"])
        for reason, count in drops:
            left -= count
            rows.append([f"… {reason}", f"{count:,}", f"{left:,}"])
    if seen := metrics.get("seen_in_training"):
        rows.append(["… seen in training", f"{seen:,}", f"{left - seen:,}"])
    rows += [[f"Pairs for {split}", "", f"{count:,}"] for split, count in metrics["counts"].items()]
    profiles = {name: flow.profiles[name] for name in setup.axes if name in flow.profiles}
    unmatched = any(selected > paired for bins in profiles.values() for _, selected, paired in bins)
    figures = {"matched_fraction": functools.partial(_matched, profiles, setup.schemas[OBJECTS])} if unmatched else {}
    yield Section(
        "Cut flow",
        "The matched fraction is of the selected online objects, unweighted, with 68% Wilson intervals." * unmatched,
        rows,
        figures,
    )

    cases = {f"pairs flagged {flag}": count for flag, count in flow.cautions.items()} | metrics.get("handled", {})
    for key, tally in flow.fields.items():
        kinds = {"marked as missing": tally.missing, "not finite": tally.non_finite, "out of range": tally.out_of_range}
        kinds["at odds with another table"] = tally.inconsistent
        cases |= {f"values of {key} {kind}": count for kind, count in kinds.items() if count}
    if cases:
        rows = [["Case", "Count"], *([case[0].upper() + case[1:], f"{count:,}"] for case, count in cases.items())]
        yield Section("Special cases", "Handled, in all splits together.", rows)


def model_sections(model: ModelManifest, checksum: str, origin: Origin, task: Task) -> Iterator[Section]:
    if len(model.history["epoch"]) > 1:
        text = (
            "The training loss is taken during each epoch, with any dropout on. The epoch with the best validation "
            "loss is kept."
        )
        yield Section("Learning curves", text, figures={"learning_curves": functools.partial(_learning, model.history)})
    files = [*origin.files, *origin.offline_files]
    names = [f"{file.name} ({file.entries:,} events)" for file in files[:_FILES_SHOWN]]
    settings = {name: getattr(model.config, name).model_dump(exclude_none=True) for name in ("network", "training")}
    if task.backbone(model.config) is None:
        general = {k: v for k, v in settings["training"].items() if k not in ("median_pull", "spectrum")}
        own = {k: v for k, v in model.declaration["task"].items() if not isinstance(v, dict | list)}
        settings = {"task": own, "training": general}
    rows = {
        "Model": checksum[:16],
        "Configuration": f"{model.config.base}, seed {model.config.seed}, trained on {model.device}",
        **{name.capitalize(): ", ".join(f"{k} = {v}" for k, v in values.items()) for name, values in settings.items()},
        **({"Fine-tuned from": model.start[:16]} if model.start else {}),
        "Test split": "the latest events" if model.config.data.split == "time" else "random events",
        "Layout": origin.layout.name,
        "Collections": ", ".join(
            f"{n}: {t.collection}" for n, t in (origin.online.tables | origin.truth.tables).items() if n != "event"
        ),
        "Treated as": "simulation" if origin.simulation else "data: the files have no mark of simulation",
        "Runs": "{} to {}".format(*origin.runs) if origin.runs else "not known",
        "Luminosity mask": origin.lumi_mask or "none",
        "Files": "\n".join(names + [f"and {len(files) - len(names)} more"] * (len(files) > len(names))),
        "Versions": ", ".join(f"{package} {version}" for package, version in model.versions.items()),
    }
    yield Section("Provenance", table=[["", ""], *map(list, rows.items())])


def _matched(profiles: Mapping[str, list[tuple[float, int, int]]], schema: Schema) -> Figure:
    shown = list(profiles)[:3]
    figure, (axes,) = plotting.panels(1, len(shown), width=3.8, height=3.2, sharey=True)
    for panel, name in zip(axes, shown, strict=True):
        values, selected, paired = np.array(profiles[name]).T
        group = ((np.cumsum(selected) - selected) * 12 // selected.sum()).astype(int)
        x, total, passed = (np.bincount(group, w)[np.unique(group)] for w in (values * selected, selected, paired))
        low, high = wilson(passed, total)
        errors = np.abs([passed / total - low, high - passed / total])
        panel.errorbar(x / total, passed / total, errors, fmt="o", markersize=4, color="black")
        plotting.x_axis(panel, name, schema, "Online", x / total)
    axes[0].set_ylabel("Matched fraction")
    return figure


def _learning(history: Mapping[str, list[Any]]) -> Figure:
    phases = list(dict.fromkeys(history["phase"]))
    figure, (axes,) = plotting.panels(1, len(phases), width=6.5 if len(phases) == 1 else 4.3)
    for panel, phase in zip(axes, phases, strict=True):
        epoch, train, validation = (
            np.array(history[key])[np.array(history["phase"]) == phase] for key in ("epoch", "train", "validation")
        )
        panel.plot(epoch, train, label="training", color="#964a8b")
        panel.plot(epoch, validation, label="validation", color="#f89c20")
        best = validation.argmin()
        panel.plot(epoch[best], validation[best], "o", color="black", label=f"kept: epoch {epoch[best]}")
        panel.set(xlabel="Epoch", ylabel="Loss", title=phase if len(phases) > 1 else "")
        panel.legend()
    return figure
