"""Toy samples with a resonance or a turn-on, and what a model trained on them does to a smooth one."""

import functools

import awkward as ak
import numpy as np

import scouting_sr as sr
from support.files import only, read, take, without, write

SETTINGS = {
    # A dijet resonance, and a J/psi so boosted that each electron has the other in its cone.
    "jet": ({"pt_min": 50, "pt_max": 900, "slope": 1.5, "pileup": 5}, 400.0),
    "electron": ({"pt_min": 15, "pt_max": 60, "slope": 1.5, "pileup": 5, "pair_mass": (1.5, 7)}, 3.1),
}


@functools.cache
def sample(folder, name, events, seed, **changes):
    config = sr.Config(simulation=SETTINGS[name][0] | changes)
    return read(
        sr.simulate(
            name, folder / f"{name}{events}_{seed}.root", events=events, seed=seed, config=config, overwrite=True
        )
    )


def with_resonance(folder, name):
    return sample(folder, name, 5000, 4, resonance=SETTINGS[name][1], resonance_share=0.8)


def blurred(events, width=0.1):
    """A far worse trigger, which gets each event's whole momentum scale wrong. A prior then matters far more."""
    factor = np.exp(np.random.default_rng(0).normal(0, width, len(events["run"]))).astype("f4")
    scaled = only(events, "HLT*_pt", "HLT*_mass", "HLT*_energy", "HLT*Iso")
    return events | {name: values * factor for name, values in scaled.items()}


def turned_on(events, branch, threshold):
    """A trigger that keeps every event above the threshold, and one in ten below it."""
    hardest = ak.to_numpy(ak.fill_none(ak.max(events[branch], axis=1), 0))
    return take(events, (hardest > threshold) | (np.arange(len(hardest)) % 10 == 0))


def trained(folder, name, events, cloud, declaration=None, **settings):
    path = write(folder / "training.root", events if cloud else without(events, "HLTCand_*"))
    config = sr.Config().overridden(**settings)
    return sr.load(sr.train(sr.prepare(declaration or name, path, out=folder / "run", config=config, overwrite=True)))


def mass(pt, eta, phi):
    return np.sqrt(2 * pt[:, 0] * pt[:, 1] * (np.cosh(eta[:, 0] - eta[:, 1]) - np.cos(phi[:, 0] - phi[:, 1])))


def measured(model, events):
    """The corrected and the offline pair mass, and the same for pt, of the events with two objects in each view."""
    name, events = model.declaration.name.title(), ak.Array(events)
    events = events[(ak.num(events[f"HLT{name}_pt"]) == 2) & (ak.num(events[f"{name}_pt"]) == 2)]
    corrected = model.correct(events)
    views = [
        [ak.to_numpy(side[prefix + field]).astype(float) for field in ("pt", "eta", "phi")]
        for side, prefix in ((corrected, ""), (events, f"{name}_"))
    ]
    return {"mass": [mass(*view) for view in views], "pt": [view[0].ravel() for view in views]}


def bump(corrected, offline, position, width):
    """The relative change that a correction makes to the number of events in a window.

    Only the trend of the response counts, found in bins half as wide as the window. The scatter about it smears a
    smooth spectrum and would only add noise. So does a smooth trend: that of the whole neighbourhood is taken out.
    """
    x, shift = np.log(offline / position) / width, np.log(corrected / offline) / width
    centres = np.arange(-3, 3.1, 0.5)
    trend = np.array([np.mean(np.clip(shift[np.abs(x - centre) < 0.5], -3, 3)) for centre in centres])
    changes = (trend[:-4] - trend[4:]) / 2
    changes -= (trend[0] - trend[-1]) / 6
    return float(changes[np.abs(changes).argmax()])


def triggered_jets(
    seed, pairs, *, scale=0.8, trend=0.02, forward=0.02, resolution=0.02, mismatched=0.02, soft=0.05, trigger="HT"
):
    """An ntuple from a jet trigger, with no cloud: hard dijets, and a thin tail of soft third jets.

    Args:
        pairs: about how many jets it holds. Half of them end up in the training split.
        scale: the online over the offline pt, of a central jet of 300 GeV.
        trend: how much the logarithm of that changes with the logarithm of pt.
        forward: how much it changes with the square of eta.
        resolution: of a hard jet. The tails are those of Student's t with four degrees of freedom.
        mismatched: the share of jets whose offline partner is an unrelated, softer jet.
        soft: the share of events with a third jet.
        trigger: whether the threshold is on the online "HT" or on the online "leading" jet.
    """
    rng, shape = np.random.default_rng(seed), (8 * pairs, 3)
    leading = np.minimum(140 * (1 + rng.pareto(2.5, shape[0])), 3000)
    second = leading * rng.beta(8, 1.2, shape[0])
    third = np.exp(rng.uniform(np.log(20), np.log(0.7 * leading)))
    true_pt = np.column_stack([leading, second, third])
    eta = np.clip(rng.normal(0, 1.1, shape), -2.8, 2.8)
    phi = (rng.uniform(0, 2 * np.pi, (shape[0], 1)) + np.array([0, np.pi, np.pi / 2])) % (2 * np.pi) - np.pi
    fractions = rng.dirichlet([6, 1.5, 2.5], shape)

    calibration = trend * np.log(true_pt / 300) + forward * eta**2 + 0.2 * (fractions[..., 0] - 0.6)
    noise = 0.8 * resolution * np.sqrt(1 + 64 / true_pt) * rng.standard_t(4, shape)
    online_pt = true_pt * scale * np.exp(calibration + noise)
    offline_pt = true_pt * np.exp(-rng.exponential(0.8, shape) * (rng.random(shape) < mismatched))

    exists = (online_pt > 23) & (offline_pt > 15)
    exists[:, 2] &= rng.random(shape[0]) < soft
    seen = online_pt * exists / scale
    fired = seen.sum(1) > 380 if trigger == "HT" else seen.max(1) > 200
    kept = np.flatnonzero(fired)[: pairs // 2]

    def jagged(values):
        return ak.unflatten(values[kept][exists[kept]].astype("f4"), exists[kept].sum(1))

    events = {"run": np.full(len(kept), 1000, "u4"), "luminosityBlock": np.ones(len(kept), "u4")}
    events["event"] = (seed * 10**7 + np.arange(len(kept))).astype("u8")
    online = {"pt": online_pt, "eta": eta, "phi": phi, "mass": online_pt * rng.uniform(0.05, 0.2, shape)}
    online |= {"chargedEF": fractions[..., 0], "neutralEF": fractions[..., 1]}
    offline = {"pt": offline_pt, "eta": eta, "phi": phi}
    events |= {f"HLTJet_{name}": jagged(values) for name, values in online.items()}
    return events | {f"Jet_{name}": jagged(values) for name, values in offline.items()}
