"""The generated particles, and what is left of them after the tracker."""

import math

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy
from scouting_sr.plugins.ecal.fields import BARREL, ELECTRON, JET, PHOTON

RADIUS, END = 129.0, 317.0
"""cm: the front faces."""
_BENDING = 0.0029979 * 3.8
"""GeV per cm."""
_LAYERS = np.array([0.06, 0.17, 0.3, 0.44, 0.58, 0.72, 0.86])
"""Where the tracker's material is, as shares of the way to the calorimeter."""
_MATERIAL = ([0, 0.5, 1.0, 1.4, 1.7, 2.0, 2.5], [0.4, 0.5, 1.0, 1.65, 1.45, 1.15, 0.9])
"""Radiation lengths against abs(eta)."""
_MIX = {PHOTON: 0.58, ELECTRON: 0.3, JET: 0.12}
HIGGS, _PAIRS = 125.0, 0.15


def singles(rng: np.random.Generator, flavour: sr.Array, low: float, high: float, tilt: float = 1.0) -> sr.Table:
    """One particle per event, four in five in the barrel. pt is log-flat, and harder for jets or a `tilt` below 1."""
    size = len(flavour)
    eta = np.where(rng.random(size) < 0.8, rng.uniform(0, BARREL, size), rng.uniform(BARREL, 2.5, size))
    columns = {
        "pt": low * (high / low) ** (rng.random(size) ** tilt) * np.where(flavour == JET, 1.4, 1),
        "eta": eta * rng.choice([-1, 1], size),
    }
    return sr.Table(columns | {"phi": rng.uniform(-math.pi, math.pi, size), "flavour": flavour}, np.arange(size + 1))


def two_photons(rng: np.random.Generator, events: int, mass: float) -> sr.Table:
    """Isotropic decays, back to back in phi, with both photons within abs(eta) of 2.5 and above a fifth of the mass."""
    half_gap = np.arctanh(rng.uniform(-0.9, 0.9, events))
    rapidity = (2.5 - np.abs(half_gap)) * (2 * rng.beta(1.5, 1.5, events) - 1)
    columns = {
        "pt": np.repeat(mass / 2 / np.cosh(half_gap), 2),
        "eta": (rapidity[:, None] + half_gap[:, None] * [1, -1]).ravel(),
        "phi": sr.wrap(rng.uniform(-math.pi, math.pi, (events, 1)) + np.array([0, math.pi])).ravel(),
        "flavour": np.full(2 * events, PHOTON),
    }
    return sr.Table(columns, 2 * np.arange(events + 1))


def primaries(rng: np.random.Generator, events: int, settings: toy.Settings) -> sr.Table:
    is_set = settings.resonance or "resonance_share" in settings.model_dump(exclude_defaults=True)
    pairs = rng.binomial(events, settings.resonance_share if is_set else _PAIRS)
    flavour = rng.choice(list(_MIX), events - pairs, p=list(_MIX.values()))
    alone = singles(rng, flavour, *toy.pt_range(settings, (2, 150)))
    both = sr.concatenate_tables([alone, two_photons(rng, pairs, settings.resonance or HIGGS)])
    return both.of_parents(rng.permutation(events))


def arrivals(rng: np.random.Generator, generated: sr.Table) -> sr.Table:
    """What reaches the calorimeter: `primary`, `energy`, the place as `eta` and `phi`, and the `slant` in phi."""
    vertex = np.repeat(rng.normal(0, 3.8, len(generated.offsets) - 1), np.diff(generated.offsets))
    flying = _fragments(rng, generated)
    slope, height = np.sinh(flying["eta"]), vertex[flying["primary"]]
    to_end = (END - np.sign(slope) * height) / np.maximum(np.abs(slope), 1e-9)
    flying |= {"face": np.minimum(to_end, RADIUS), "miss": np.zeros(len(slope)), "z": height, "slope": slope}
    for start, stop in zip([0.0, *_LAYERS], [*_LAYERS, 1.0], strict=True):
        flying = _advanced(flying, start, stop)
        if stop < 1:
            flying = _through_layer(rng, flying)
    radius = np.where(np.abs(flying["z"]) > END, END / np.maximum(np.abs(flying["z"]), 1), 1) * flying["face"]
    columns = {
        "primary": flying["primary"],
        "energy": flying["pt"] * np.cosh(flying["eta"]),
        "eta": np.arcsinh(np.clip(flying["z"], -END, END) / radius),
        "phi": flying["phi"],
        "slant": flying["miss"] / flying["face"],
    }
    return sr.Table(columns)


def _fragments(rng: np.random.Generator, generated: sr.Table) -> sr.Columns:
    """A jet is a leading pi0 and softer deposits round it."""
    rows, jets = np.flatnonzero(generated["flavour"] != JET), np.flatnonzero(generated["flavour"] == JET)
    leading, split = 0.3 + 0.7 * rng.beta(1, 2.2, len(jets)), rng.uniform(0.02, 0.98, len(jets))
    opening = 0.135 / (generated["pt"][jets] * leading * np.sqrt(split * (1 - split)))
    opening = opening * np.exp(2j * math.pi * rng.random(len(jets)))
    others = np.repeat(np.arange(len(jets)), 1 + rng.poisson(2 + generated["pt"][jets] ** 0.4))
    draws = rng.exponential(1, len(others))
    soft = (1 - leading[others]) * draws / np.bincount(others, draws)[others] * rng.beta(1.2, 0.7, len(others))
    spread = np.minimum(0.5 / (generated["pt"][jets][others] * soft + 1e-9), 0.25)
    away = spread * (rng.normal(size=len(others)) + 1j * rng.normal(size=len(others)))
    primary = np.concatenate([rows, jets, jets, jets[others]])
    offset = np.concatenate([np.zeros(len(rows)), opening * (1 - split), -opening * split, away])
    share = np.concatenate([np.ones(len(rows)), leading * split, leading * (1 - split), soft])
    return {
        "primary": primary,
        "pt": generated["pt"][primary] * share,
        "eta": generated["eta"][primary] + offset.real,
        "phi": generated["phi"][primary] + offset.imag,
        "charge": (generated["flavour"][primary] == ELECTRON) * rng.choice([-1, 1], len(primary)),
    }


def _advanced(flying: sr.Columns, start: float, stop: float) -> sr.Columns:
    """`miss` is the radius times the sine of the angle to it, which a field changes in step with the radius squared.
    What curls up on the way is lost."""
    inner, outer = start * flying["face"], stop * flying["face"]
    middle, curvature = (inner + outer) / 2, flying["charge"] * _BENDING / (2 * flying["pt"])
    sine = np.clip((flying["miss"] + curvature * (middle**2 - inner**2)) / middle, -0.95, 0.95)
    path, miss = (outer - inner) / np.sqrt(1 - sine**2), flying["miss"] + curvature * (outer**2 - inner**2)
    moved = {"phi": flying["phi"] + path * sine / middle, "z": flying["z"] + path * flying["slope"], "miss": miss}
    return sr.Table(flying | moved).where((np.abs(miss) < 0.95 * outer) & (flying["pt"] > 0.01)).columns


def _through_layer(rng: np.random.Generator, flying: sr.Columns) -> sr.Columns:
    """Photons convert, and electrons keep a Bethe-Heitler share of their energy and radiate the rest."""
    thickness, charged = np.interp(np.abs(flying["eta"]), *_MATERIAL) / len(_LAYERS), flying["charge"] != 0
    converts = ~charged & (rng.random(len(charged)) < 1 - np.exp(-7 / 9 * thickness))
    kept = np.where(charged, np.exp(-rng.gamma(thickness / math.log(2))), 1.0)
    kept[converts] = rng.random(np.count_nonzero(converts))
    kept = np.maximum(kept, 1e-6)
    scatter = charged * np.minimum(0.0136 / flying["pt"] * np.sqrt(thickness), 0.3) * rng.standard_normal(len(kept))
    flying = flying | {"slope": flying["slope"] + scatter}
    second = flying | {"pt": flying["pt"] * (1 - kept), "charge": -1 * converts}
    first = flying | {"pt": flying["pt"] * kept, "charge": flying["charge"] + converts}
    return sr.concatenate([first, sr.Table(second).where(second["pt"] > 0.01).columns])
