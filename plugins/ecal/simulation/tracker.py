"""Propagation of particles from the vertex to the calorimeter, through a magnetic field and the tracker's material.

A particle in flight has these columns. Lengths are in cm.

- `primary`: the row of the generated particle that it comes from.
- `pt`, `eta` and `charge`.
- `phi` and `z`: its current position. `slope` is the change of z along its path in the transverse plane.
- `final_radius`: the radius at which it will reach the calorimeter.
- `impact`: its current radius, times the sine of the angle between its direction and the radial one.

`simulate_detector` calls `propagate`.

A flavour is the kind of particle that made a shower: a photon, an electron or a jet.
"""

import itertools
import math

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.fields import ELECTRON, JET
from scouting_sr.plugins.ecal.simulation.geometry import BARREL_RADIUS, ENDCAP_Z

_FIELD_TESLA = 3.8
_PT_PER_RADIUS = 0.0029979 * _FIELD_TESLA
"""The pt in GeV of a track whose radius of curvature is 1 cm."""
_VERTEX_SPREAD = 3.8
"""The standard deviation of a vertex's z, in cm."""

_LAYERS = (0.06, 0.17, 0.3, 0.44, 0.58, 0.72, 0.86)
"""Where the tracker's material is, as fractions of the way to the calorimeter."""
_MATERIAL_ETA = (0, 0.5, 1.0, 1.4, 1.7, 2.0, 2.5)
_RADIATION_LENGTHS = (0.4, 0.5, 1.0, 1.65, 1.45, 1.15, 0.9)
"""The whole tracker's thickness at each abs(eta) of `_MATERIAL_ETA`."""

_MIN_PT = 0.01
"""Softer particles, in GeV, are dropped."""
_MAX_SINE = 0.95
"""A track at a steeper angle to the radial direction curls up, and never reaches the calorimeter."""
_PI0_MASS = 0.135
_SCATTERING_SCALE = 0.0136
"""The constant of multiple scattering, in GeV."""
_MAX_SCATTERING_ANGLE = 0.3


def propagate(rng: np.random.Generator, generated: sr.Table) -> sr.Table:
    """Return the particles that reach the calorimeter.

    Each has its `primary`, its `energy`, the point of impact as `eta` and `phi` from the origin, and `slant`, the sine
    of its angle of incidence in phi.
    """
    n_events = len(generated.offsets) - 1
    vertex_z = rng.normal(0, _VERTEX_SPREAD, n_events)[generated.owners]
    particles = _fragment_jets(rng, generated)
    slope = np.sinh(particles["eta"])
    start_z = vertex_z[particles["primary"]]
    radius_at_endcap = (ENDCAP_Z - np.sign(slope) * start_z) / np.maximum(np.abs(slope), 1e-9)
    particles |= {
        "final_radius": np.minimum(radius_at_endcap, BARREL_RADIUS),
        "impact": np.zeros(len(slope)),
        "z": start_z,
        "slope": slope,
    }
    for start, stop in itertools.pairwise([0.0, *_LAYERS]):
        particles = _cross_layer(rng, _move(particles, start, stop))
    particles = _move(particles, _LAYERS[-1], 1.0)

    # A curved path is longer, so it may have passed the endcap's face before it came to its final radius.
    abs_z = np.abs(particles["z"])
    radius = np.where(abs_z > ENDCAP_Z, ENDCAP_Z / np.maximum(abs_z, 1), 1) * particles["final_radius"]
    columns = {
        "primary": particles["primary"],
        "energy": particles["pt"] * np.cosh(particles["eta"]),
        "eta": np.arcsinh(np.clip(particles["z"], -ENDCAP_Z, ENDCAP_Z) / radius),
        "phi": particles["phi"],
        "slant": particles["impact"] / particles["final_radius"],
    }
    return sr.Table(columns)


def _fragment_jets(rng: np.random.Generator, generated: sr.Table) -> sr.Columns:
    """Return the particles at the vertex. A jet becomes a leading pi0's two photons, and softer photons around them.

    An offset from the jet's axis is held as the complex number d_eta + i d_phi.
    """
    others = np.flatnonzero(generated["flavour"] != JET)
    jets = np.flatnonzero(generated["flavour"] == JET)
    jet_pt = generated["pt"][jets]

    pi0_share = 0.3 + 0.7 * rng.beta(1, 2.2, len(jets))
    first_photon_share = rng.uniform(0.02, 0.98, len(jets))
    second_photon_share = 1 - first_photon_share
    opening_angle = _PI0_MASS / (jet_pt * pi0_share * np.sqrt(first_photon_share * second_photon_share))
    opening = opening_angle * np.exp(2j * math.pi * rng.random(len(jets)))

    jet_of_soft = np.repeat(np.arange(len(jets)), 1 + rng.poisson(2 + jet_pt**0.4))
    n_soft = len(jet_of_soft)
    draws = rng.exponential(1, n_soft)
    # A hadron leaves only a part of its energy in the crystals.
    visible_fraction = rng.beta(1.2, 0.7, n_soft)
    soft_share = (1 - pi0_share[jet_of_soft]) * draws / np.bincount(jet_of_soft, draws)[jet_of_soft] * visible_fraction
    soft_spread = np.minimum(0.5 / (jet_pt[jet_of_soft] * soft_share + 1e-9), 0.25)
    soft_offset = soft_spread * (rng.normal(size=n_soft) + 1j * rng.normal(size=n_soft))

    # Each group has its primaries, their shares of the primary's pt, and their offsets.
    groups = [
        (others, np.ones(len(others)), np.zeros(len(others))),
        (jets, pi0_share * first_photon_share, opening * second_photon_share),
        (jets, pi0_share * second_photon_share, -opening * first_photon_share),
        (jets[jet_of_soft], soft_share, soft_offset),
    ]
    primary, share, offset = (np.concatenate(column) for column in zip(*groups, strict=True))
    return {
        "primary": primary,
        "pt": generated["pt"][primary] * share,
        "eta": generated["eta"][primary] + offset.real,
        "phi": generated["phi"][primary] + offset.imag,
        "charge": np.where(generated["flavour"][primary] == ELECTRON, rng.choice([-1, 1], len(primary)), 0),
    }


def _move(particles: sr.Columns, start: float, stop: float) -> sr.Columns:
    """Move the particles between two fractions of their final radius, and drop those that curl up or are too soft."""
    inner = start * particles["final_radius"]
    outer = stop * particles["final_radius"]
    middle = (inner + outer) / 2
    # In a uniform field, `impact` changes by half the curvature times the change of the radius squared.
    half_curvature = particles["charge"] * _PT_PER_RADIUS / (2 * particles["pt"])
    impact_at_middle = particles["impact"] + half_curvature * (middle**2 - inner**2)
    impact = particles["impact"] + half_curvature * (outer**2 - inner**2)
    sine = np.clip(impact_at_middle / middle, -_MAX_SINE, _MAX_SINE)
    path = (outer - inner) / np.sqrt(1 - sine**2)
    moved = {
        "phi": particles["phi"] + path * sine / middle,
        "z": particles["z"] + path * particles["slope"],
        "impact": impact,
    }
    survives = (np.abs(impact) < _MAX_SINE * outer) & (particles["pt"] > _MIN_PT)
    return sr.Table(particles | moved).where(survives).columns


def _cross_layer(rng: np.random.Generator, particles: sr.Columns) -> sr.Columns:
    """Return the particles after one layer, where photons may convert and electrons radiate and scatter."""
    size = len(particles["pt"])
    thickness = np.interp(np.abs(particles["eta"]), _MATERIAL_ETA, _RADIATION_LENGTHS) / len(_LAYERS)
    is_charged = particles["charge"] != 0
    # A photon's mean free path is 9/7 of a radiation length.
    conversion_probability = 1 - np.exp(-7 / 9 * thickness)
    converts = ~is_charged & (rng.random(size) < conversion_probability)

    # The fraction that an electron keeps follows the Bethe-Heitler distribution.
    kept_fraction = np.where(is_charged, np.exp(-rng.gamma(thickness / math.log(2))), 1.0)
    kept_fraction[converts] = rng.random(np.count_nonzero(converts))
    kept_fraction = np.maximum(kept_fraction, 1e-6)

    scattering_angle = np.minimum(_SCATTERING_SCALE / particles["pt"] * np.sqrt(thickness), _MAX_SCATTERING_ANGLE)
    deflection = np.where(is_charged, scattering_angle * rng.standard_normal(size), 0)
    particles = particles | {"slope": particles["slope"] + deflection}

    # A converted photon goes on as the positron. The new particle is its electron, or a radiated photon.
    charge = np.where(converts, 1, particles["charge"])
    continuing = particles | {"pt": particles["pt"] * kept_fraction, "charge": charge}
    emitted = particles | {"pt": particles["pt"] * (1 - kept_fraction), "charge": np.where(converts, -1, 0)}
    return sr.concatenate([continuing, sr.Table(emitted).where(emitted["pt"] > _MIN_PT).columns])
