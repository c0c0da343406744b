"""The event generator. Each function returns `pt` in GeV, `eta`, `phi` and `flavour`, grouped by event.

The shower simulator and the pretraining take their particles from here. A flavour is the PDG code 22 for a photon or 11
for an electron, or 0 for a jet.
"""

import math

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy
from scouting_sr.plugins.ecal.fields import BARREL_ETA, ELECTRON, JET, PHOTON

HIGGS_MASS = 125.0
"""In GeV."""

_MAX_ETA = 2.5
_BARREL_SHARE = 0.8
_JET_PT_FACTOR = 1.4
"""A jet's pt is raised by this factor, since the ECAL sees only a part of its energy."""
_MAX_COS_THETA = 0.9
"""This limit on a decay's angle keeps both photons above a fifth of the mass in pt."""

_FLAVOUR_SHARES = {PHOTON: 0.58, ELECTRON: 0.3, JET: 0.12}
_DEFAULT_PT_RANGE = (2, 150)
_DEFAULT_RESONANCE_SHARE = 0.15


def generate_events(rng: np.random.Generator, n_events: int, settings: toy.Settings) -> sr.Table:
    """Return single particles and decays to two photons, in random order."""
    user_set_resonance = settings.resonance or "resonance_share" in settings.model_dump(exclude_defaults=True)
    resonance_share = settings.resonance_share if user_set_resonance else _DEFAULT_RESONANCE_SHARE
    n_decays = rng.binomial(n_events, resonance_share)
    flavours = rng.choice(list(_FLAVOUR_SHARES), n_events - n_decays, p=list(_FLAVOUR_SHARES.values()))
    singles = single_particles(rng, flavours, *toy.pt_range(settings, _DEFAULT_PT_RANGE))
    decays = two_photon_decays(rng, n_decays, settings.resonance or HIGGS_MASS)
    return sr.concatenate_tables([singles, decays]).of_parents(rng.permutation(n_events))


def single_particles(
    rng: np.random.Generator, flavours: sr.Array, min_pt: float, max_pt: float, pt_exponent: float = 1.0
) -> sr.Table:
    """Return one event with one particle for each of the flavours.

    The spectrum is flat in ln(pt). A `pt_exponent` below 1 shifts it to higher pt.
    """
    size = len(flavours)
    in_barrel = rng.random(size) < _BARREL_SHARE
    abs_eta = np.where(in_barrel, rng.uniform(0, BARREL_ETA, size), rng.uniform(BARREL_ETA, _MAX_ETA, size))
    pt = min_pt * (max_pt / min_pt) ** (rng.random(size) ** pt_exponent)
    columns = {
        "pt": pt * np.where(flavours == JET, _JET_PT_FACTOR, 1),
        "eta": abs_eta * rng.choice([-1, 1], size),
        "phi": rng.uniform(-math.pi, math.pi, size),
        "flavour": flavours,
    }
    return sr.Table(columns, np.arange(size + 1))


def two_photon_decays(rng: np.random.Generator, n_events: int, mass: float) -> sr.Table:
    """Return isotropic decays of a resonance with no pt. Both photons are within abs(eta) of 2.5."""
    eta_in_rest_frame = np.arctanh(rng.uniform(-_MAX_COS_THETA, _MAX_COS_THETA, n_events))
    max_rapidity = _MAX_ETA - np.abs(eta_in_rest_frame)
    rapidity = max_rapidity * (2 * rng.beta(1.5, 1.5, n_events) - 1)
    first_phi = rng.uniform(-math.pi, math.pi, n_events)
    columns = {
        "pt": np.repeat(mass / 2 / np.cosh(eta_in_rest_frame), 2),
        "eta": np.column_stack([rapidity + eta_in_rest_frame, rapidity - eta_in_rest_frame]).ravel(),
        "phi": sr.wrap(np.column_stack([first_phi, first_phi + math.pi])).ravel(),
        "flavour": np.full(2 * n_events, PHOTON),
    }
    return sr.Table(columns, 2 * np.arange(n_events + 1))
