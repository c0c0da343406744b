"""Measure on the training split what a model needs before its network learns: spreads, spectrum and ranges.

`Residuals.fit` calls `fit_statistics` for a new model, and `Residuals.adapt` calls `prepare_fine_tuning` for `sr train
--from`. A pair is an online object with its matched offline object. A target is a field to correct, and `task.scale`
names the main momentum or energy. The "whitening" holds the standard deviations and correlations of the uncorrected
residuals, and the "flattening" the weights that make the offline spectrum flat. `Fitted` describes each stored value.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from scouting_sr.core.evaluation.statistics import finite
from scouting_sr.core.interfaces.evidence import Blocks, Setup
from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.interfaces.tables import MATCHED, OBJECTS, PAIRED, Array, Batch, Columns, concatenate
from scouting_sr.core.interfaces.task import PREDICT
from scouting_sr.core.nn.loss import Whitening
from scouting_sr.core.nn.scaling import fit_scaling, widened
from scouting_sr.core.tasks.residuals.corrector import Corrector
from scouting_sr.core.tasks.residuals.declaration import ResidualsDeclaration
from scouting_sr.core.tasks.residuals.fitted import Fitted
from scouting_sr.core.tasks.residuals.matching import Matching
from scouting_sr.core.tasks.residuals.quantities import fit_quantity
from scouting_sr.core.tasks.residuals.spectrum import fit_flattening
from scouting_sr.core.tasks.residuals.targets import error, error_unit
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.fields import Schema

_MIN_LABELS = 20
"""Neither a correction nor an uncertainty is learned from fewer pairs."""

_ROUNDING = 1e-6
"""Residuals that all stay below this are float32 rounding."""


class _TrainingPairs(NamedTuple):
    """The labelled fields of the whole training split, and the names of the online fields that the outputs need."""

    online: Columns
    offline: Columns
    weights: Array
    fields: list[str]


def fit_statistics(task: ResidualsDeclaration, setup: Setup, all_objects: Blocks) -> Fitted:
    """Return the state of an untrained model. `all_objects` is the training split, with any unmatched objects."""
    train = partial(_only_pairs, all_objects)
    pairs = _read_pairs(task, train)
    labelled = [name for name in task.targets if name in pairs.offline]
    passed_through = _unlearnable_targets(task, labelled, pairs)
    learned = [name for name in labelled if name not in passed_through]

    flattening = None
    if task.scale and setup.config.training.spectrum == "flat":
        flattening = fit_flattening(pairs.online[task.scale], pairs.offline[task.scale], pairs.weights)
    weighted_range = flattening.within if flattening else (0.0, np.inf)

    residuals = task.residuals(learned, pairs.online, pairs.offline)
    whitening = Whitening.fit(residuals, pairs.weights)
    return Fitted(
        scaling=fit_scaling(setup, train, task.scale, task.time_steps, task.mirrors, weighted_range),
        fields=pairs.fields,
        learned=learned,
        units=whitening.scales,
        largest=np.nanmax(np.abs(residuals), axis=0).tolist(),
        whitening=whitening,
        flattening=flattening,
        judged=_mean_online_errors(task.outputs(pairs.fields), setup.schemas[OBJECTS], pairs),
        passed=passed_through,
        matching=_count_matches(task, all_objects),
        predicted={
            column.removeprefix(PREDICT): fit_quantity(column.removeprefix(PREDICT), labels)
            for column, labels in pairs.offline.items()
            if column.startswith(PREDICT)
        },
    )


def _only_pairs(blocks: Blocks) -> Iterator[Batch]:
    for block in blocks():
        pairs = block.take(np.flatnonzero(block.meta[PAIRED])) if PAIRED in block.meta else block
        if len(pairs):
            yield pairs


def _count_matches(task: ResidualsDeclaration, blocks: Blocks) -> Matching | None:
    """Count the matched and the unmatched objects. Return None if the dataset has not stored the unmatched ones."""
    counts = np.zeros(2, int)
    weights = np.zeros(2)
    lowest_scales = []
    for block in blocks():
        if PAIRED not in block.meta:
            return None
        counts += np.bincount(block.meta[MATCHED], minlength=2)
        weights += np.bincount(block.meta[MATCHED], block.meta["weight"], minlength=2)
        if task.scale:
            lowest_scales.append(float(block.objects[task.scale].min()))
    unmatched, matched = counts.tolist()
    share = float(weights[1] / weights.sum())
    return Matching(matched=matched, unmatched=unmatched, share=share, lowest_scale=min(lowest_scales, default=None))


def _read_pairs(task: ResidualsDeclaration, train: Blocks) -> _TrainingPairs:
    """Read the whole training split, and keep only the fields that have offline values."""
    online, offline, weights = [], [], []
    fields: list[str] = []
    for block in train():
        labels = block.labels[OBJECTS]
        online.append({name: block.objects[name] for name in labels if not name.startswith(PREDICT)})
        offline.append(labels)
        weights.append(block.meta["weight"])
        fields = task.fields_read(block.objects.columns)
    return _TrainingPairs(concatenate(online), concatenate(offline), np.concatenate(weights), fields)


def _unlearnable_targets(task: ResidualsDeclaration, names: list[str], pairs: _TrainingPairs) -> dict[str, str]:
    """Return the named targets that have too few pairs or no residual, each with the reason in words."""
    reasons = {}
    for name, column in zip(names, task.residuals(names, pairs.online, pairs.offline).T, strict=True):
        residuals = finite(column)
        if len(residuals) < _MIN_LABELS:
            reasons[name] = f"only {len(residuals)} training pairs have it on both sides"
        elif np.abs(residuals).max() < _ROUNDING:
            reasons[name] = "it is identical online and offline"
    return reasons


def _mean_online_errors(outputs: list[str], schema: Schema, pairs: _TrainingPairs) -> dict[str, float]:
    """Return the mean size of the uncorrected error of each output that has enough offline values."""
    means = {}
    for name in outputs:
        if name not in pairs.offline:
            continue
        errors = error(schema[name], pairs.online[name], pairs.offline[name])
        sizes = finite(np.abs(errors) / error_unit(schema[name], pairs.online[name]))
        if len(sizes) >= _MIN_LABELS:
            means[name] = float(sizes.mean(dtype=float))
    return means


def prepare_fine_tuning(task: ResidualsDeclaration, setup: Setup, train: Blocks, earlier: Predictor) -> Corrector:
    """Return a model for a new sample that starts from the weights of an earlier one.

    It keeps the earlier units of the inputs and the outputs, which those weights rely on. The spectrum is the new
    sample's. The learned drift in time and the calibration of the uncertainties start afresh.
    """
    assert isinstance(earlier, Corrector)
    old = earlier.fitted
    new = fit_statistics(task, setup, train)
    _check_same_columns(old, new)
    scaling = widened(old.scaling, new.scaling)
    model = Corrector(task, setup, new.replace(scaling=scaling, units=old.units, predicted=old.predicted))
    # Only one of the two samples may have had enough unmatched objects for a classifier.
    own_weights = model.state_dict()
    inherited_weights = {
        name: tensor for name, tensor in earlier.state_dict().items() if ".drift." not in name and name in own_weights
    }
    model.load_state_dict(own_weights | inherited_weights)
    model.uncertainty.shifts.zero_()
    return model


def _check_same_columns(old: Fitted, new: Fitted) -> None:
    """Raise DataError unless both models have the same inputs, targets and uncertainties, so that the weights fit."""
    for old_columns, new_columns in zip(_describe_columns(old), _describe_columns(new), strict=True):
        differences = sorted(old_columns ^ new_columns)
        if differences:
            raise DataError(
                f"The earlier model and these pairs differ in what they have: {', '.join(differences)}.",
                "Prepare the pairs with the earlier model's layout, or train without --from.",
            )


def _describe_columns(fitted: Fitted) -> tuple[set[str], set[str], set[str]]:
    """Return the inputs, the learned targets and the outputs with an uncertainty, as a message names them."""
    tables = fitted.scaling.tables
    inputs = {f"{name}.{field}" for name, table in tables.items() for field in (*table.read, *table.inputs)}
    targets = {f"the target {name}" for name in fitted.learned}
    offline_values = {f"the offline {name}" for name in fitted.judged}
    offline_values |= {f"the predicted {name} ({quantity.kind})" for name, quantity in fitted.predicted.items()}
    return inputs, targets, offline_values
