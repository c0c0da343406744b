"""Toy tracks of 3 to 100 GeV in a forward spectrometer, one per event, with muon hits or with calorimeter cells.

Lengths are in mm, and the beam runs along z. A position across the beam is an array whose first axis is (x, y), whose
second is the tracks, and whose third is the stations or the cells.

`sr simulate` calls `simulate`, and writes each returned table to the branches that layouts/lepton.toml names. The
widths and probabilities below are toy values.
"""

import math

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy
from scouting_sr.plugins.lepton_id.muons import ABSORBER_THICKNESS, ABSORBER_Z, SCATTERING_SCALE

# Particle Data Group codes.
_ELECTRON = 11
_MUON = 13
_PION = 211
_KAON = 321
_PROTON = 2212

_MAGNET_Z = 5300.0
_TRACKER_Z = 9410.0
_SHOWER_MAXIMUM_Z = 12_650.0
_MAGNET_KICK = 1.2
"""The momentum in GeV that the magnet gives a unit charge along x."""

_STATIONS = np.arange(2, 6)
_STATION_Z = np.array([15_270.0, 16_470.0, 17_670.0, 18_870.0])
_INNERMOST_PADS = np.array([[6.25, 6.75, 29.0, 31.0], [31.25, 33.7, 36.2, 38.6]])
"""The pads' sizes nearest the beam, in x and in y, for each station."""
_PAD_REGION_SCALE = 300
"""The pads double in size at 2, 4 and 8 times this distance from the beam, as seen in the first station."""
_P_TO_REACH_STATION = (0, 0, 5, 9)
"""In GeV. A track below this has a hit in the station only half of the time."""

_CELL_WIDTHS = np.array([40.4, 60.6, 121.2])
_CELL_REGION_EDGES = (900, 1900)
"""The distances from the beam at which the cells go from one width to the next."""
_BLOCK_STEPS = np.stack(np.divmod(np.arange(9), 3))[:, None] - 1
"""The steps of -1, 0 or 1 from the crossed cell to each cell of its 3 by 3 block, of shape (2, 1, 9)."""


class _Spectrometer(sr.Part):
    """A simulator whose files are in the layout "lepton"."""

    @property
    def layout(self) -> str:
        return "lepton"


class MuonSimulator(_Spectrometer):
    """Simulates muons, pions and protons in equal numbers.

    A hadron's hits are mostly other particles'. Some hadrons punch through, and a sixth of the pions decay to a muon.
    """

    def simulate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> dict[str, sr.Table]:
        """Return the tracks and their hits."""
        _refuse_settings(settings)
        track = _tracks(rng, events, [_MUON, _PION, _PROTON])
        expected = _straight_line(track, _STATION_Z)
        pads = _pad_sizes(expected)
        x, y = _centre_of_pad(expected + _hit_displacements(rng, track, pads), pads)
        reaches_station = track["p"][:, None] > _P_TO_REACH_STATION
        has_hit = reaches_station | (rng.random(reaches_station.shape) < 0.5)
        hits = {"x": x, "y": y, "z": _STATION_Z, "padX": pads[0], "padY": pads[1], "station": _STATIONS}
        tracks = sr.Table(track)
        return {"online": tracks, "state": tracks, "truth": tracks, "muon_hits": _table_of(hits, has_hit)}


def _pad_sizes(positions: sr.Array) -> sr.Array:
    """Return the pads' sizes in x and y at each station, given where each track crosses the first station."""
    distance_from_beam = np.abs(positions[:, :, :1]).max(0)
    doublings = np.clip(np.floor(np.log2(distance_from_beam / _PAD_REGION_SCALE + 1e-9)), 0, 3)
    return np.asarray(_INNERMOST_PADS[:, None] * 2.0**doublings)


def _centre_of_pad(positions: sr.Array, pads: sr.Array) -> sr.Array:
    return np.asarray((np.floor(positions / pads) + 0.5) * pads)


def _hit_displacements(rng: np.random.Generator, track: sr.Columns, pads: sr.Array) -> sr.Array:
    """Return how far each hit is from the track's straight line."""
    n_tracks = len(track["p"])
    p = track["p"][:, None]
    species = np.abs(track["pdgId"])

    scattering_angle = rng.normal(0, SCATTERING_SCALE / p * np.sqrt(ABSORBER_THICKNESS), (2, n_tracks, len(ABSORBER_Z)))
    scattering = scattering_angle @ np.maximum(_STATION_Z - ABSORBER_Z[:, None], 0)

    decays = (species == _PION) & (rng.random(n_tracks) < 1 / 6)
    punches_through = rng.random(n_tracks) < 0.1
    kink_angle = rng.normal(0, 0.02 / p, (2, n_tracks, 1))
    decay_z = rng.uniform(_MAGNET_Z, _SHOWER_MAXIMUM_Z, (n_tracks, 1))
    kink = kink_angle * (_STATION_Z - decay_z)

    # Another particle's hit lies anywhere in the window that is searched, which is wider for a slower track.
    search_window = 2 * pads + 0.3 * (_STATION_Z - 13_000) / p**0.8
    unrelated = rng.uniform(-1, 1, pads.shape) * search_window
    displacement = np.select(
        [(species == _MUON)[:, None], decays[:, None], punches_through[:, None]],
        [scattering, 1.3 * scattering + kink, 3 * scattering],
        default=unrelated,
    )
    is_wrong_hit = rng.random((n_tracks, len(_STATIONS))) < 0.02
    return np.asarray(np.where(is_wrong_hit, unrelated, displacement))


class ElectronSimulator(_Spectrometer):
    """Simulates electrons, pions and kaons in the ratio 2 : 2 : 1.

    An electron leaves all its energy in a narrow shower. A hadron leaves a fraction, in a wider and less regular one.
    """

    def simulate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> dict[str, sr.Table]:
        """Return the tracks and the 3 by 3 cells round each."""
        _refuse_settings(settings)
        track = _tracks(rng, events, [_ELECTRON, _ELECTRON, _PION, _PION, _KAON])
        is_electron = np.abs(track["pdgId"])[:, None] == _ELECTRON
        impact = _straight_line(track, np.array([_SHOWER_MAXIMUM_Z]))
        cell_width = _CELL_WIDTHS[np.searchsorted(_CELL_REGION_EDGES, np.abs(impact).max(0))]
        cell_centres = (np.floor(impact / cell_width) + 0.5 + _BLOCK_STEPS) * cell_width
        shares = _shower_shares(rng, is_electron, impact, cell_centres, cell_width)
        cells = {
            "x": cell_centres[0],
            "y": cell_centres[1],
            "width": cell_width,
            "energy": _cell_energies(rng, is_electron, track["p"][:, None], shares),
            "crossed": ~_BLOCK_STEPS.any(0),
            "inBlock": True,
        }
        tracks = sr.Table(track)
        return {
            "online": tracks,
            "truth": tracks,
            "impact": sr.Table({"x": impact[0, :, 0], "y": impact[1, :, 0]}),
            "cells": _table_of(cells, np.ones(shares.shape, bool)),
        }


def _shower_shares(
    rng: np.random.Generator, is_electron: sr.Array, impact: sr.Array, cell_centres: sr.Array, cell_width: sr.Array
) -> sr.Array:
    """Return the share of each shower in each cell, as (tracks, cells). Its profile in x and in y is logistic."""
    shower_centre = impact + rng.normal(0, np.where(is_electron, 3, 12), impact.shape)
    electron_size = 9 * rng.lognormal(0, 0.12, impact.shape)
    hadron_size = 15 * rng.lognormal(0, 0.4, impact.shape)
    shower_size = np.where(is_electron, electron_size, hadron_size)

    at_lower_edge = np.tanh((cell_centres - cell_width / 2 - shower_centre) / (2 * shower_size))
    at_upper_edge = np.tanh((cell_centres + cell_width / 2 - shower_centre) / (2 * shower_size))
    mean_shares = ((at_upper_edge - at_lower_edge) / 2).prod(0)
    fluctuation = rng.lognormal(0, np.where(is_electron, 0.05, 0.35), mean_shares.shape)
    return np.asarray(mean_shares * fluctuation)


def _cell_energies(rng: np.random.Generator, is_electron: sr.Array, p: sr.Array, shares: sr.Array) -> sr.Array:
    """Return each cell's energy in GeV, with electronic noise, and now and then another particle's energy."""
    electron_response = rng.normal(1, np.hypot(0.1 / np.sqrt(p), 0.02))
    hadron_response = 0.25 + 0.8 * rng.beta(1.3, 3, p.shape)
    shower = p * np.where(is_electron, electron_response, hadron_response) * shares
    noise = rng.normal(0, 0.03, shares.shape)
    overlap = rng.exponential(0.5, shares.shape)
    has_overlap = rng.random(shares.shape) < 0.05
    return np.asarray(shower + noise + np.where(has_overlap, overlap, 0.0))


def _refuse_settings(settings: toy.Settings) -> None:
    """Raise if the user has set more than the number of events. The tracks have one fixed spectrum and occupancy."""
    unsupported = list(settings.model_dump(exclude_defaults=True, exclude={"events"}))
    if unsupported:
        cause = f"The track simulator takes only a number of events, and not {', '.join(unsupported)}."
        raise sr.UsageError(cause, "Leave the other settings out of [simulation].")


def _tracks(rng: np.random.Generator, n_tracks: int, species: list[int]) -> sr.Columns:
    """Draw tracks from the origin, and return them as the tracker after the magnet sees them."""
    p = 3 * (100 / 3) ** rng.beta(1.5, 2.5, n_tracks)
    typical_pt = rng.lognormal(-0.25, 0.4, n_tracks)
    eta = np.clip(np.log(2 * p / typical_pt), 2, 5)
    charge = rng.choice([-1, 1], n_tracks)
    # The slopes dx/dz and dy/dz at the origin, as one complex number with a random azimuth.
    initial_slope = np.exp(2j * math.pi * rng.random(n_tracks)) / np.sinh(eta)
    tx = initial_slope.real + charge * _MAGNET_KICK / p
    ty = initial_slope.imag
    return {
        "p": p * rng.normal(1, 0.006, n_tracks),
        "eta": eta,
        "pt": p / np.cosh(eta),
        "pdgId": rng.choice(species, n_tracks) * charge,
        "x": initial_slope.real * _MAGNET_Z + tx * (_TRACKER_Z - _MAGNET_Z),
        "y": ty * _TRACKER_Z,
        "z": np.full(n_tracks, _TRACKER_Z),
        "tx": tx,
        "ty": ty,
        "tyVelo": ty + rng.normal(0, 0.004 / p),
    }


def _straight_line(track: sr.Columns, z: sr.Array) -> sr.Array:
    """Return where the tracks cross the planes at `z`, as (2, tracks, planes)."""
    flight = z - _TRACKER_Z
    x = track["x"][:, None] + track["tx"][:, None] * flight
    y = track["y"][:, None] + track["ty"][:, None] * flight
    return np.stack([x, y])


def _table_of(columns: sr.Columns, keep: sr.Array) -> sr.Table:
    """Turn arrays of shape (tracks, stations or cells) into a table with a row for each entry where `keep` is true."""
    kept = {name: np.broadcast_to(values, keep.shape)[keep] for name, values in columns.items()}
    return sr.Table(kept, sr.offsets_of(keep.sum(1)))
