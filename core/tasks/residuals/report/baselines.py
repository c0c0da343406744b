"""Compare the model's test loss with those of simpler methods.

`Residuals.baselines` calls this for `sr evaluate --baselines`. The methods are no correction, a binned scale factor,
boosted trees, and the same network trained again with some inputs removed (an ablation).

A target is a field that is corrected, and a region is a named selection such as the barrel. The "whitening" holds the
standard deviations and correlations of the uncorrected residuals, which define the loss. Uncorrected objects have a
loss of about 1.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from scouting_sr.core._util.progress import log
from scouting_sr.core.interfaces.evidence import Blocks, Evidence, Predict, Setup
from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Columns, concatenate
from scouting_sr.core.nn.loss import Whitening, whitened_huber
from scouting_sr.core.tasks.residuals.corrector import Corrector
from scouting_sr.core.tasks.residuals.report.importance import input_importance
from scouting_sr.core.tasks.residuals.report.inputs import MIN_PAIRS
from scouting_sr.core.tasks.residuals.report.simple_models import Sample, SimpleModel, fit_binned_medians, fit_trees
from scouting_sr.core.tasks.residuals.views import Views

_THIS_MODEL = "this model"
_NO_CORRECTION = "no correction"

_N_BOOTSTRAP_SAMPLES = 200
_ONE_SIGMA_QUANTILES = (0.16, 0.84)
_MAX_BINNED_AXES = 2


def baselines(setup: Setup, model: Predictor, evidence: Evidence) -> Assessment:
    """Fit the simpler models, and return their test losses beside this model's, and the importance of its inputs."""
    assert isinstance(model, Corrector)
    learned = model.fitted.learned
    if not learned:
        section = Section("Baselines", "No target differs between online and offline.")
        return Assessment({"baselines": {}}, sections=[section])

    test = Views.uncorrected(evidence.test())
    axes = [name for name in setup.axes if name in test.online][:_MAX_BINNED_AXES]
    outputs_by_method = {_NO_CORRECTION: test.online}
    for method, simple_model in _fit_simple_models(setup, model, evidence, axes).items():
        outputs_by_method[method] = _correct_with(simple_model, model, test.online)
    outputs_by_method |= _outputs_of_networks(evidence)

    residuals_by_method = {
        method: model.targets.residuals(learned, outputs, test.offline) for method, outputs in outputs_by_method.items()
    }
    scores = _scores(residuals_by_method, test, model)
    text = (
        "The test loss, and its excess over this model's on the same pairs, with 68% intervals from "
        f"{_N_BOOTSTRAP_SAMPLES} bootstrap samples of the test events. They leave out the scatter between training "
        f"seeds. All were fitted on the same splits. The scale factor is binned in {' and '.join(axes)}, and the trees "
        "see the high-level fields; both are fitted with the event weights alone, so they are free to use the "
        "sample's spectrum. The other networks have this model's weighting, and start from nothing."
    )
    section = Section("Baselines", text, _table(scores, learned[0]))
    importance = input_importance(model, next(evidence.test()))
    return Assessment({"baselines": scores, **importance.metrics}, sections=[section, *importance.sections])


def _fit_simple_models(
    setup: Setup, model: Corrector, evidence: Evidence, axes: Sequence[str]
) -> dict[str, SimpleModel]:
    """Return the boosted trees and, if there are axes to bin in, the scale factor, by their names in the report."""
    train = _sample(model, evidence.train)
    validation = _sample(model, evidence.validation)
    inputs = [name for name in model.inputs[OBJECTS] if model.schema[name].input]
    log.info("Fitting the binned scale factor and the boosted trees.")
    simple_models = {}
    if axes:
        simple_models["binned scale factor"] = fit_binned_medians(train, axes)
    simple_models["boosted trees"] = fit_trees(train, validation, inputs, setup, model.fitted.whitening)
    return simple_models


def _sample(model: Corrector, blocks: Blocks) -> Sample:
    """Return a split with its event weights alone.

    It is not reweighted to a flat spectrum. The test sample is not either, so that would only worsen a baseline.
    """
    pairs = Views.uncorrected(blocks())
    residuals = model.targets.residuals(model.fitted.learned, pairs.online, pairs.offline)
    scales = np.array(model.fitted.whitening.scales)
    return Sample(pairs.online, residuals / scales, pairs.weight)


def _correct_with(simple_model: SimpleModel, model: Corrector, online: Columns) -> Columns:
    """Return the outputs that `model` would give if the simple model took the place of its network."""
    scales = np.array(model.fitted.whitening.scales)
    shifts = -simple_model(online) * scales
    shifted = {}
    for column, name in enumerate(model.fitted.learned):
        transform = model.targets.targets[name]
        shifted[name] = transform.shift(online[name], shifts[:, column], np)
    return model.targets.physical_outputs(online, shifted, np)


def _outputs_of_networks(evidence: Evidence) -> dict[str, Columns]:
    """Train a network for each way to remove inputs. Return their outputs on the test split, and this model's."""
    assert evidence.retrain is not None

    def test_outputs(predict: Predict) -> Columns:
        return concatenate([predict(block) for block in evidence.test()])

    outputs = {}
    for name, ablation in evidence.ablations.items():
        log.info("Training the baseline with %s.", name)
        outputs[name] = test_outputs(evidence.retrain(ablation))
    outputs[_THIS_MODEL] = test_outputs(evidence.predict)
    return outputs


def _scores(residuals_by_method: Mapping[str, Array], test: Views, model: Corrector) -> dict[str, dict[str, Any]]:
    """Return each method's test loss with its intervals, its mean absolute residuals, and its loss in each region."""
    whitening = model.fitted.whitening
    bootstrap_losses = _bootstrap_losses(residuals_by_method, test, whitening)
    regions = {name: inside for name, inside in test.regions(model.setup.regions).items() if inside.sum() >= MIN_PAIRS}
    uncorrected = residuals_by_method[_NO_CORRECTION]
    region_whitening = {name: Whitening.fit(uncorrected[inside]) for name, inside in regions.items()}

    scores = {}
    for method, residuals in residuals_by_method.items():
        excess = bootstrap_losses[method] - bootstrap_losses[_THIS_MODEL]
        by_target = zip(model.fitted.learned, residuals.T, strict=True)
        scores[method] = {
            "loss": whitening.loss(residuals, test.weight),
            "interval": np.quantile(bootstrap_losses[method], _ONE_SIGMA_QUANTILES).tolist(),
            "excess_interval": np.quantile(excess, _ONE_SIGMA_QUANTILES).tolist(),
            "mae": {name: _mean_absolute(column) for name, column in by_target},
            "regions": {name: region_whitening[name].loss(residuals[inside]) for name, inside in regions.items()},
        }
    return scores


def _bootstrap_losses(residuals_by_method: Mapping[str, Array], test: Views, whitening: Whitening) -> dict[str, Array]:
    """Return each method's loss in every bootstrap sample. All methods see the same samples.

    Whole events are drawn, since the objects of one event are not independent.
    """
    # "digest" is a hash that identifies an object's event.
    _, event_of_object = np.unique(test.meta["digest"], return_inverse=True)

    def sum_by_event(values: Array) -> Array:
        return np.bincount(event_of_object, test.weight * values)

    matrices = whitening.matrices()
    event_losses = []
    for residuals in residuals_by_method.values():
        object_losses, _ = whitened_huber(residuals, matrices, np)
        event_losses.append(sum_by_event(object_losses))
    _, n_labelled_targets = whitened_huber(residuals_by_method[_NO_CORRECTION], matrices, np)
    # One row for each method, and a last one for the denominator that they share.
    event_sums = np.array([*event_losses, sum_by_event(n_labelled_targets)])

    rng = np.random.default_rng(0)
    n_events = event_sums.shape[1]
    # In each bootstrap sample, an event counts a Poisson number of times.
    totals = np.array([event_sums @ rng.poisson(1, n_events) for _ in range(_N_BOOTSTRAP_SAMPLES)]).T
    denominator = np.maximum(totals[-1], 1e-30)  # A bootstrap sample of very few events can be empty.
    losses = totals[:-1] / denominator / whitening.norm
    return dict(zip(residuals_by_method, losses, strict=True))


def _mean_absolute(residuals: Array) -> float:
    """Return the mean size of the finite residuals, or 0 if there are none."""
    is_finite = np.isfinite(residuals)
    return float(np.abs(residuals[is_finite]).sum() / max(is_finite.sum(), 1))


def _table(scores: Mapping[str, Any], shown_target: str) -> list[list[str]]:
    """Return the headings and a row for each method. The mean absolute residual is given for one target only."""
    regions = list(scores[_THIS_MODEL]["regions"])
    rows = [["Method", "Loss", "Interval", "Excess", f"Mean absolute, {shown_target}", *regions]]
    for method, score in scores.items():
        interval = "{:.3f} to {:.3f}".format(*score["interval"])
        excess = "" if method == _THIS_MODEL else "{:+.3f} to {:+.3f}".format(*score["excess_interval"])
        mean_absolute = f"{score['mae'][shown_target]:.3g}"
        region_losses = [f"{loss:.3f}" for loss in score["regions"].values()]
        rows.append([method, f"{score['loss']:.3f}", interval, excess, mean_absolute, *region_losses])
    return rows
