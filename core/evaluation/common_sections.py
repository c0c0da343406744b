"""The sections that every report has: cut flow, special cases, learning curves and provenance.

`commands/result_files.py` puts them beside the sections of the model's task, which is what the model learns, such as a
correction or a classification. A pair is an online object with its matched offline partner. A split is the training,
validation or test part of the pairs. `metrics` is the content of `metrics.json`, `origin` describes the input files,
and a layout says which of their branches hold which fields. A phase is one step of training, with its own loss.
"""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.dataset.pairing import CLOUD_CUT
from scouting_sr.core.evaluation import plotting
from scouting_sr.core.evaluation.statistics import wilson
from scouting_sr.core.interfaces.evidence import Setup
from scouting_sr.core.interfaces.results import Section
from scouting_sr.core.interfaces.tables import OBJECTS
from scouting_sr.core.interfaces.task import Task
from scouting_sr.schemas.fields import Schema
from scouting_sr.schemas.manifest import CutFlow, ModelManifest, Origin

_MAX_FILES_SHOWN = 12
_CHECKSUM_DIGITS = 16
_MAX_MATCH_PANELS = 3
_MAX_MATCH_POINTS = 12

_RESIDUALS_SETTINGS = ("median_pull", "match_weight", "predict_weight", "spectrum")
"""Settings under [training] that only the task `Residuals` uses. They are not shown for a task with its own network."""

MatchCounts = list[tuple[float, int, int]]
"""For each fine bin of an input: its value, the number of selected objects, and how many of those are matched."""


def data_sections(flow: CutFlow, metrics: Mapping[str, Any], setup: Setup) -> Iterator[Section]:
    """Yield the sections on the dataset: its cut flow, and its special cases if it has any."""
    yield _cut_flow_section(flow, metrics, setup)
    cases = _special_cases(flow, metrics)
    if cases:
        rows = [[case[0].upper() + case[1:], f"{count:,}"] for case, count in cases.items()]
        text = "Unusual cases that were found and handled, counted over all splits."
        yield Section("Special cases", text, [["Case", "Count"], *rows])


def model_sections(model: ModelManifest, checksum: str, origin: Origin, task: Task) -> Iterator[Section]:
    """Yield the sections on the model: its learning curves if it was trained, and last its provenance."""
    if len(model.history["epoch"]) > 1:
        text = (
            "The training loss is taken during each epoch, with any dropout on. The epoch with the best validation "
            "loss is kept."
        )
        figures = {"learning_curves": partial(_draw_learning_curves, model.history)}
        yield Section("Learning curves", text, figures=figures)
    entries = _describe_model(model, checksum, task) | _describe_data(model, origin)
    entries["Versions"] = ", ".join(f"{package} {version}" for package, version in model.versions.items())
    no_headings = ["", ""]
    yield Section("Provenance", table=[no_headings, *map(list, entries.items())])


def _cut_flow_section(flow: CutFlow, metrics: Mapping[str, Any], setup: Setup) -> Section:
    """Return the table of what was dropped and why, with a plot of the matched fraction unless all are matched."""
    table = _cut_flow_table(flow, metrics)
    match_counts = {name: flow.profiles[name] for name in setup.axes if name in flow.profiles}
    has_unmatched = any(selected > matched for bins in match_counts.values() for _, selected, matched in bins)
    if not has_unmatched:
        return Section("Cut flow", table=table)
    text = "The plot shows the share of the selected online objects that is matched, unweighted, with 68% intervals."
    figures = {"matched_fraction": partial(_draw_matched_fraction, match_counts, setup.schemas[OBJECTS])}
    return Section("Cut flow", text, table, figures)


def _cut_flow_table(flow: CutFlow, metrics: Mapping[str, Any]) -> list[list[str]]:
    rows = [["Step", "Dropped", "Left"]]
    for counts in (flow.events, flow.objects):
        # The first entry is the total, and each later one is a number that was dropped.
        (what, remaining), *drops = counts.items()
        rows.append([what.capitalize(), "", f"{remaining:,}"])
        for reason, dropped in drops:
            remaining -= dropped
            rows.append([f"… {reason}", f"{dropped:,}", f"{remaining:,}"])
    seen = metrics.get("seen_in_training")
    if seen:
        rows.append(["… seen in training", f"{seen:,}", f"{remaining - seen:,}"])
    for split, count in metrics["counts"].items():
        rows.append([f"Pairs for {split}", "", f"{count:,}"])
    return rows


def _special_cases(flow: CutFlow, metrics: Mapping[str, Any]) -> dict[str, int]:
    """Return how often each unusual case occurred, by its description."""
    # `cautions` counts the pairs that were kept although they carry a warning flag.
    cases = {f"pairs flagged {flag}": count for flag, count in flow.cautions.items() if flag != CLOUD_CUT}
    if CLOUD_CUT in flow.cautions:
        cases["pairs whose cloud was cut at its largest size"] = flow.cautions[CLOUD_CUT]
    for key, count in metrics.get("handled", {}).items():
        # Other programs read the keys of metrics.json, so "across the seam in phi" is reworded only for the page.
        description = re.sub(r"across the seam in (\w+)", r"on opposite sides of \1 = ±pi", key)
        cases[description] = count
    for field, tally in flow.fields.items():
        faults = {
            "marked as missing": tally.missing,
            "not finite": tally.non_finite,
            "out of range": tally.out_of_range,
            "inconsistent with another table": tally.inconsistent,
        }
        cases |= {f"values of {field} {fault}": count for fault, count in faults.items() if count}
    return cases


def _describe_model(model: ModelManifest, checksum: str, task: Task) -> dict[str, str]:
    """Return the rows of the provenance table that say how the model was trained."""
    config = model.config
    entries = {
        "Model": checksum[:_CHECKSUM_DIGITS],
        "Configuration": f"{config.base}, seed {config.seed}, trained on {model.device}",
    }
    training = config.training.model_dump(exclude_none=True)
    if task.backbone(config) is None:
        task_fields = model.declaration["task"]
        plain_fields = {name: value for name, value in task_fields.items() if not isinstance(value, dict | list)}
        entries["Task"] = _list_settings(plain_fields)
        training = {name: value for name, value in training.items() if name not in _RESIDUALS_SETTINGS}
    else:
        entries["Network"] = _list_settings(config.network.model_dump(exclude_none=True))
    entries["Training"] = _list_settings(training)
    if model.start:
        entries["Fine-tuned from"] = model.start[:_CHECKSUM_DIGITS]
    return entries


def _list_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in settings.items())


def _describe_data(model: ModelManifest, origin: Origin) -> dict[str, str]:
    """Return the rows of the provenance table that say where the pairs come from."""
    files = [*origin.files, *origin.offline_files]
    file_lines = [f"{file.name} ({file.entries:,} events)" for file in files[:_MAX_FILES_SHOWN]]
    if len(files) > _MAX_FILES_SHOWN:
        file_lines.append(f"and {len(files) - _MAX_FILES_SHOWN} more")
    tables = origin.online.tables | origin.truth.tables
    return {
        "Test split": "the latest events" if model.config.data.split == "time" else "random events",
        "Training selection": model.config.data.training_selection or "none",
        "Layout": origin.layout.name,
        "Collections": ", ".join(f"{name}: {table.collection}" for name, table in tables.items() if name != "event"),
        "Treated as": "simulation" if origin.simulation else "data: the files have no mark of simulation",
        "Runs": "{} to {}".format(*origin.runs) if origin.runs else "not known",
        "Luminosity mask": origin.lumi_mask or "none",
        "Files": "\n".join(file_lines),
    }


def _draw_matched_fraction(match_counts: Mapping[str, MatchCounts], schema: Schema) -> Figure:
    names = list(match_counts)[:_MAX_MATCH_PANELS]
    figure, (panels,) = plotting.panels(1, len(names), width=3.8, height=3.2, sharey=True)
    for panel, name in zip(panels, names, strict=True):
        values, selected, matched = np.array(match_counts[name]).T
        # Merge the fine bins into points that have about equally many selected objects.
        selected_below = np.cumsum(selected) - selected
        _, point_of_bin = np.unique(selected_below * _MAX_MATCH_POINTS // selected.sum(), return_inverse=True)
        n_selected = np.bincount(point_of_bin, selected)
        n_matched = np.bincount(point_of_bin, matched)
        centres = np.bincount(point_of_bin, values * selected) / n_selected

        fraction = n_matched / n_selected
        low, high = wilson(n_matched, n_selected)
        panel.errorbar(centres, fraction, np.abs([fraction - low, high - fraction]), fmt="o", markersize=4, color="k")
        plotting.x_axis(panel, name, schema, "Online", centres)
    panels[0].set_ylabel("Matched fraction")
    return figure


def _draw_learning_curves(history: Mapping[str, list[Any]]) -> Figure:
    phases = list(dict.fromkeys(history["phase"]))
    figure, (panels,) = plotting.panels(1, len(phases), width=6.5 if len(phases) == 1 else 4.3)
    for panel, phase in zip(panels, phases, strict=True):
        in_phase = np.array(history["phase"]) == phase
        epochs = np.array(history["epoch"])[in_phase]
        train_loss = np.array(history["train"])[in_phase]
        validation_loss = np.array(history["validation"])[in_phase]
        panel.plot(epochs, train_loss, label="training", color=plotting.PURPLE)
        panel.plot(epochs, validation_loss, label="validation", color=plotting.ORANGE)
        best = validation_loss.argmin()
        panel.plot(epochs[best], validation_loss[best], "o", color="black", label=f"kept: epoch {epochs[best]}")
        panel.set(xlabel="Epoch", ylabel="Loss", title=phase if len(phases) > 1 else "")
        panel.legend()
    return figure
