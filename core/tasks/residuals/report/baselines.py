"""Compare the model with simpler ones, and rank its inputs by how much the loss depends on them."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from scouting_sr.core._util.progress import log
from scouting_sr.core.evaluation import plotting
from scouting_sr.core.interfaces.evidence import Blocks, Evidence, Predict, Setup
from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Table, concatenate
from scouting_sr.core.nn.loss import Whitening, whitened_huber
from scouting_sr.core.nn.tensors import to_tensors
from scouting_sr.core.tasks.residuals.corrector import Corrector
from scouting_sr.core.tasks.residuals.report import simple_models
from scouting_sr.core.tasks.residuals.views import Views

MODEL = "this model"
_RESAMPLES = 200
_MAX_OBJECTS_SHUFFLED = 20_000
_MAX_INPUTS_SHOWN = 30


def baselines(setup: Setup, model: Predictor, evidence: Evidence) -> Assessment:
    """Fit the simpler models, and return their test losses beside this model's, and the importance of its inputs."""
    assert evidence.retrain is not None
    assert isinstance(model, Corrector)
    names = model.fitted.learned
    scales = np.array(model.fitted.whitening.scales)
    if not names:
        return Assessment(
            {"baselines": {}}, sections=[Section("Baselines", "No target differs between online and offline.")]
        )
    test = Views.uncorrected(evidence.test())

    def outputs(predict: Predict) -> Columns:
        return concatenate([predict(block) for block in evidence.test()])

    def shifted(simple_model: simple_models.SimpleModel) -> Columns:
        steps = -simple_model(test.online) * scales
        moved = {n: model.targets.targets[n].shift(test.online[n], steps[:, q], np) for q, n in enumerate(names)}
        return model.targets.physical_outputs(test.online, moved, np)

    train, validation = (_sample(model, blocks) for blocks in (evidence.train, evidence.validation))
    axes = [name for name in setup.axes if name in test.online][:2]
    inputs = [name for name in model.inputs[OBJECTS] if model.schema[name].input]
    log.info("Fitting the binned scale factor and the boosted trees.")
    corrected = {"no correction": test.online}
    corrected |= {"binned scale factor": shifted(simple_models.binned(train, axes))} if axes else {}
    corrected["boosted trees"] = shifted(simple_models.trees(train, validation, inputs, setup, model.fitted.whitening))
    for name, ablation in evidence.ablations.items():
        log.info("Training the baseline with %s.", name)
        corrected[name] = outputs(evidence.retrain(ablation))
    corrected[MODEL] = outputs(evidence.predict)
    residuals = {name: model.targets.residuals(names, values, test.offline) for name, values in corrected.items()}
    scores = _scores(residuals, test, model)
    importance = _importance(model, next(evidence.test()))
    text = (
        f"The test loss, and its excess over this model's on the same pairs, with 68% intervals from {_RESAMPLES} "
        "bootstrap samples of the test events. They leave out the scatter between training seeds. All were fitted on "
        f"the same splits. The scale factor is binned in {' and '.join(axes)}, and the trees see the high-level "
        "fields; both are fitted with the event weights alone, so they are free to use the sample's spectrum. The "
        "other networks have this model's weighting, and start from nothing."
    )
    meaning = (
        "How much the test loss rises when one input of the network is shuffled among the objects, or among the rows "
        "of its table. Inputs that say the same thing cover for each other. `place` is the side and azimuth that "
        "the mirrors hide."
    )
    sections = [
        Section("Baselines", text, _table(scores, names[0])),
        Section(
            "Importance of the inputs", meaning, figures={"importance": functools.partial(_draw_importance, importance)}
        ),
    ]
    return Assessment({"baselines": scores, "importance": importance}, sections=sections)


def _sample(model: Corrector, blocks: Blocks) -> simple_models.Sample:
    """Return a split with its event weights alone. On the unflattened test sample, flattening could only cost."""
    views = Views.uncorrected(blocks())
    fitted = model.fitted
    residuals = model.targets.residuals(fitted.learned, views.online, views.offline) / np.array(fitted.whitening.scales)
    return simple_models.Sample(views.online, residuals, views.weight)


def _scores(residuals: Mapping[str, Array], test: Views, model: Corrector) -> dict[str, dict[str, Any]]:
    """Return each method's test loss, with intervals from a bootstrap over events. This model must come last."""
    whitening = model.fitted.whitening
    events = np.unique(test.meta["digest"], return_inverse=True)[1]
    parts = [whitened_huber(r, whitening.matrices(), np) for r in residuals.values()]
    sums = np.array([np.bincount(events, test.weight * column) for column in (*(p[0] for p in parts), parts[0][1])])
    rng = np.random.default_rng(0)
    totals = np.array([sums @ rng.poisson(1, sums.shape[1]) for _ in range(_RESAMPLES)]).T
    losses = totals[:-1] / np.maximum(totals[-1], 1e-30) / whitening.norm
    regions = {name: rows for name, rows in test.regions(model.setup.regions).items() if rows.sum() >= 20}
    region_whitening = {name: Whitening.fit(residuals["no correction"][rows]) for name, rows in regions.items()}
    return {
        name: {
            "loss": whitening.loss(r, test.weight),
            "interval": np.quantile(resampled, [0.16, 0.84]).tolist(),
            "excess_interval": np.quantile(resampled - losses[-1], [0.16, 0.84]).tolist(),
            "mae": {
                n: float(np.abs(c[np.isfinite(c)]).sum() / max(np.isfinite(c).sum(), 1))
                for n, c in zip(model.fitted.learned, r.T, strict=True)
            },
            "regions": {region: region_whitening[region].loss(r[rows]) for region, rows in regions.items()},
        }
        for (name, r), resampled in zip(residuals.items(), losses, strict=True)
    }


def _table(scores: Mapping[str, Any], first: str) -> list[list[str]]:
    regions = list(scores[MODEL]["regions"])
    rows = [["Method", "Loss", "Interval", "Excess", f"Mean absolute, {first}", *regions]]
    for name, score in scores.items():
        excess = "" if name == MODEL else "{:+.3f} to {:+.3f}".format(*score["excess_interval"])
        figures = [
            f"{score['loss']:.3f}",
            "{:.3f} to {:.3f}".format(*score["interval"]),
            excess,
            f"{score['mae'][first]:.3g}",
        ]
        rows.append([name, *figures, *(f"{loss:.3f}" for loss in score["regions"].values())])
    return rows


@torch.no_grad()
def _importance(model: Corrector, block: Batch) -> dict[str, float]:
    """Return how much the loss rises when each input is shuffled, largest first."""
    batch = to_tensors(next(block.pieces(_MAX_OBJECTS_SHUFFLED)), model.device)
    encoded, names = model.encoder(batch.inputs)[0], model.fitted.learned
    generator = torch.Generator().manual_seed(0)

    def loss(tables: dict[str, Table]) -> float:
        pieces = zip(batch.pieces(1024), Batch(tables).pieces(1024), strict=True)
        residuals = [
            model.targets.residuals(names, model.correct(raw.objects, piece.inputs).outputs, raw.labels[OBJECTS], torch)
            for raw, piece in pieces
        ]
        return model.fitted.whitening.loss(torch.cat(residuals).cpu().numpy(), batch.meta["weight"].cpu().numpy())

    unshuffled_loss = loss(encoded)
    rises = {}
    for label, (table, column, positions) in model.encoder.columns().items():
        values = encoded[table][column]
        order = torch.randperm(len(values), generator=generator).to(values.device)
        shuffled = values.clone()
        where = (..., positions) if positions else ...
        shuffled[where] = values[order][where]
        rises[label] = loss(encoded | {table: encoded[table].with_columns(**{column: shuffled})}) - unshuffled_loss
    return dict(sorted(rises.items(), key=lambda item: -item[1]))


def _draw_importance(importance: Mapping[str, float]) -> Figure:
    shown = list(importance.items())[:_MAX_INPUTS_SHOWN][::-1]
    figure, ((panel,),) = plotting.panels(1, 1, width=8, height=1.2 + 0.22 * len(shown))
    panel.barh(*zip(*shown, strict=True), color=plotting.VIEW_COLOURS["corrected"])
    panel.set(xlabel="Rise of the test loss", ylim=(-0.7, len(shown) - 0.3))
    panel.tick_params(axis="y", which="both", length=0)
    return figure
