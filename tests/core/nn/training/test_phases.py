"""The order of phases and plain steps, on a model of two numbers that needs no dataset."""

import numpy as np
import pytest
import torch

import scouting_sr as sr
from scouting_sr.core.interfaces.predictor import Predictor, Synthetic
from scouting_sr.core.interfaces.tables import OBJECTS, Batch, Table
from scouting_sr.core.nn.training.loop import Trainer


def noisy_ones(rng, size):
    return Batch({OBJECTS: Table({"value": rng.normal(1, 0.1, size).astype(np.float32)})}, {}, {})


class TwoNumbers(torch.nn.Module, Predictor):
    """Learns `first` and then `second`. A plain step between them adds `shift` to `first`."""

    def __init__(self, shift=None, stop_after=None):
        super().__init__()
        self.first = torch.nn.Parameter(torch.zeros(1))
        self.second = torch.nn.Parameter(torch.zeros(1))
        self.shift = shift
        self.stop_after = stop_after
        self.steps_run = 0
        self.batches_trained = 0

    def objective(self, batch):
        self.batches_trained += self.training
        if self.batches_trained == self.stop_after:
            raise InterruptedError
        errors = batch.inputs[OBJECTS]["value"] - self.first - self.second
        return errors.square().sum(), torch.tensor(float(len(batch)))

    def step(self, evidence):
        self.steps_run += 1
        self.first.data += self.shift

    def phases(self):
        data = Synthetic(32, noisy_ones)
        first = sr.Phase("first", [self.first], self.objective, synthetic=data)
        second = sr.Phase("second", [self.second], self.objective, synthetic=data)
        if self.shift is None:
            return [first, second]
        return [first, sr.Phase("shift", start=self.step), second]


def train(model, checkpoint):
    config = sr.Config(training={"epochs": 3})
    history = Trainer(model, None, config, torch.device("cpu"), checkpoint, None).run("request")
    return history, model.first.item(), model.second.item()


def test_a_plain_step_changes_neither_the_history_nor_the_random_draws(tmp_path):
    with_step = TwoNumbers(shift=0.0)
    assert train(with_step, tmp_path / "a") == train(TwoNumbers(), tmp_path / "b")
    assert with_step.steps_run == 1


@pytest.mark.parametrize("stop_after", [2, 4, 6])
def test_a_resumed_training_runs_the_plain_step_once_and_ends_the_same(tmp_path, stop_after):
    with pytest.raises(InterruptedError):
        train(TwoNumbers(shift=0.25, stop_after=stop_after), tmp_path / "a")
    resumed = TwoNumbers(shift=0.25)
    assert train(resumed, tmp_path / "a") == train(TwoNumbers(shift=0.25), tmp_path / "b")
    assert resumed.steps_run == 1
    assert resumed.batches_trained == 7 - stop_after


def test_a_phase_with_parameters_needs_an_objective():
    with pytest.raises(ValueError, match="give it an objective"):
        sr.Phase("first", [torch.nn.Parameter(torch.zeros(1))])
