"""Where each setting of the optimiser comes from."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import scouting_sr as sr
from scouting_sr.core.nn.training.schedule import choose_pace, rate_factor

pytestmark = pytest.mark.quick

DEFAULTS = sr.Config()


def test_the_learning_rate_warms_up_and_decays():
    assert [rate_factor(done, 0.05) for done in (0, 0.025, 0.05, 0.525, 1)] == pytest.approx([0, 0.5, 1, 0.5, 0])


@given(st.integers(0, 10**8))
def test_the_default_batch_is_a_power_of_two_that_gives_128_to_256_steps(n_objects):
    pace = choose_pace(DEFAULTS, sr.Phase("any"), n_objects)
    fitting = [size for size in (64, 128, 256, 512, 1024, 2048, 4096) if n_objects >= 128 * size]
    assert pace.batch_size == max(fitting, default=64)
    assert 40 <= pace.epochs <= 100


def test_the_configuration_overrides_the_phase_but_not_its_limit_on_epochs():
    phase = sr.Phase("any", pace=sr.Pace(9, 10_000, 0.03, 0.2), most_epochs=12)
    config = sr.Config(training={"epochs": 20, "batch_size": 32, "learning_rate": 0.5, "weight_decay": 0.0})
    assert choose_pace(DEFAULTS, phase, 10**7) == phase.pace
    assert choose_pace(config, phase, 10**7) == sr.Pace(12, 32, 0.5, 0.0)
    assert choose_pace(DEFAULTS, phase, 10**7, fine_tuning=True).learning_rate == pytest.approx(0.01)
