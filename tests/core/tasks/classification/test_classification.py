"""The stock classifier: its bound, its statistics, and its use by another plugin."""

import numpy as np
import pytest
import torch
from benchmarks import stock
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

import scouting_sr as sr
from scouting_sr.core.evaluation.roc import Roc
from scouting_sr.core.nn.lipschitz import LipschitzCandidates
from scouting_sr.plugins.jet import JET
from support.files import text

MONOTONE = [1, 0, -1, 0]
NETWORKS = st.tuples(
    st.integers(0, 10_000), st.sampled_from([0.5, 8.0, 256.0]), st.sampled_from([(2,), (10,) * 5, (12,) * 4])
)


def wild_network(seed, constant, widths, monotone=MONOTONE):
    """Return a network whose raw weights are far beyond their bounds."""
    torch.manual_seed(seed)
    network = LipschitzCandidates(widths, [constant], monotone)
    for parameter in network.parameters():
        parameter.data.normal_(0, 5)
    return network


@settings(max_examples=20)
@given(NETWORKS)
def test_it_is_the_network_of_monotonicnetworks(made):
    network, x = wild_network(*made), torch.rand(50, 4)
    expected = stock.lipschitz(network)(x)[:, 0]
    for found in (network(x.T, network.bounded()), network.settled(0)(x.T)):
        torch.testing.assert_close(found[0], expected, atol=1e-3, rtol=1e-5)


def test_centring_only_moves_biases():
    network, x = wild_network(0, 8.0, (6, 6)), torch.rand(4, 20)
    before = network(x - 0.3, network.bounded())
    network.centre += 0.3
    torch.testing.assert_close(network.settled(0)(x), before, atol=1e-4, rtol=1e-5)


@given(NETWORKS, st.sampled_from([1e-3, 1.0, 30.0]))
def test_no_pair_of_inputs_breaks_the_bound_or_monotonicity(made, reach):
    network, signs = wild_network(*made).settled(0).double(), torch.tensor(MONOTONE).double()
    x, step = torch.randn(4, 500).double() * 2, torch.randn(4, 500).double() * reach * (torch.rand(4, 500) < 0.5)
    slopes = network.slopes()
    assert torch.all(slopes <= made[1] * (1 + signs.abs()) * (1 + 1e-5))
    assert torch.all((network(x + step) - network(x))[0].abs() <= slopes @ step.abs() + 1e-9)
    assert torch.all(network(x + step.abs() * signs[:, None]) >= network(x) - 1e-5 * made[1] * reach)


@pytest.mark.parametrize("aim", ["steepest", "against the monotone input"])
def test_a_gradient_search_over_weights_and_inputs_reaches_the_bound_and_no_further(aim):
    network = wild_network(1, 16.0, (10,) * 5, [0] * 4 if aim == "steepest" else MONOTONE).double()
    x, step = (torch.randn(4, 32).double().requires_grad_() for _ in range(2))
    optimiser, worst = torch.optim.Adam([x, step, *network.parameters()], 0.2), -np.inf
    for _ in range(250):
        layers, move = network.bounded(), step if aim == "steepest" else -step.abs() * torch.eye(4)[:, :1]
        slope = (network(x + move, layers) - network(x, layers))[0] / move.abs().sum(0)
        worst = max(worst, slope.max().item())
        optimiser.zero_grad()
        (-slope.mean()).backward()
        optimiser.step()
    limit = 16 if aim == "steepest" else 0
    assert limit - 1.6 < worst <= limit + 1e-4


@settings(max_examples=25)
@given(st.integers(0, 10_000))
def test_areas_and_curves_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    signal, weights = rng.random(300) < 0.4, rng.exponential(1, 300)
    scores = np.round(rng.normal(signal), 1)
    roc = Roc(scores, signal, weights, np.arange(300))
    assert roc.area == pytest.approx(roc_auc_score(signal, scores, sample_weight=weights))
    background, kept, _ = roc_curve(signal, scores, sample_weight=weights)
    assert roc.background(0.9)[0] == pytest.approx(np.interp(0.9, kept, background))


def test_a_perfect_separation_can_be_drawn():
    figure, ((axes,),) = sr.review.panels(1, 1)
    sr.review.draw_roc(axes, Roc(np.arange(40.0), np.arange(40) >= 20, np.ones(40), np.arange(40)), "all", "red")
    figure.draw_without_rendering()
    assert axes.get_ylim()[0] == 0.025


def test_the_errors_are_the_spread_of_repeated_samples_with_reused_events():
    rng, signal, found = np.random.default_rng(0), np.arange(1200) < 600, []
    for _ in range(300):
        scores = np.repeat(rng.normal(2.0 * signal[::3]), 3)
        first, second = (
            Roc(own, signal, np.ones(1200), np.arange(1200) // 3) for own in (scores, scores + rng.normal(0, 0.5, 1200))
        )
        alone = Roc(rng.normal(2.0 * signal), signal, np.ones(1200), np.arange(1200))
        found.append(
            [first.area, first.area_error(), first.area - second.area, first.area_error(second), *alone.background(0.9)]
        )
    values, errors = np.array(found)[:, ::2], np.array(found)[:, 1::2]
    np.testing.assert_allclose(errors.mean(0), values.std(0), rtol=0.15)


def test_another_plugin_classifies_matched_objects(data):
    labels = {name: JET.fields[name] for name in ("pt", "eta", "phi", "chargedEF")}
    task = sr.Classification(
        labels=labels,
        signal="chargedEF > 0.65",
        backgrounds={"neutral": "chargedEF < 0.55"},
        match=sr.Nearest(within=0.4),
        inputs=("chargedEF", "pt", "phi"),
        hidden=(8, 8),
    )
    tagger = JET.replace(name="tagger", task=task, cloud=None, features={}, regions={}, variants={}, layouts=None)
    sections = [
        f"[tagger.{table}]\n" + "".join(f'{n} = "{prefix}_{n}"\n' for n in [*labels, *more])
        for table, prefix, more in (("online", "HLTJet", ["mass"]), ("truth", "Jet", []))
    ]
    result = sr.run(tagger, data, layout=text("l.toml", 'extends = "replay"\n' + "".join(sections)), epochs=10)
    assert result.metrics["backgrounds"]["neutral"]["network"]["auc"] > 0.7
    assert result.metrics["cut_flow"]["objects"]["with no offline match"] > 100
    assert result.metrics["parameters"] == 5 * 8 + 9 * 8 + 9
    with pytest.raises(sr.PluginError, match="reads 'mas'"):
        tagger.replace(task=task.replace(inputs=("mas",)))
