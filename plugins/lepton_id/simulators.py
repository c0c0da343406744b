"""Toy tracks of 3 to 100 GeV in a forward spectrometer, one per event, with muon hits or with calorimeter cells."""

import math

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy
from scouting_sr.plugins.lepton_id.muons import ABSORBERS, SCATTERING, THICKNESSES

_MAGNET, _TRACKER, _SHOWER_MAXIMUM = 5300.0, 9410.0, 12_650.0
"""z in mm."""
_KICK = 1.2
"""GeV"""
_STATIONS = np.array([15_270.0, 16_470.0, 17_670.0, 18_870.0])
_PADS = np.array([[6.25, 6.75, 29.0, 31.0], [31.25, 33.7, 36.2, 38.6]])
"""In x and y, for each station, nearest the beam."""


def _tracks(rng: np.random.Generator, events: int, species: list[int]) -> sr.Columns:
    p = 3 * (100 / 3) ** rng.beta(1.5, 2.5, events)
    eta, charge = np.clip(np.log(2 * p / rng.lognormal(-0.25, 0.4, events)), 2, 5), rng.choice([-1, 1], events)
    slope = np.exp(2j * math.pi * rng.random(events)) / np.sinh(eta)
    tx, ty = slope.real + charge * _KICK / p, slope.imag
    return {
        "p": p * rng.normal(1, 0.006, events),
        "eta": eta,
        "pt": p / np.cosh(eta),
        "pdgId": rng.choice(species, events) * charge,
        "x": slope.real * _MAGNET + tx * (_TRACKER - _MAGNET),
        "y": ty * _TRACKER,
        "z": np.full(events, _TRACKER),
        "tx": tx,
        "ty": ty,
        "tyVelo": ty + rng.normal(0, 0.004 / p),
    }


def _refuse_settings(settings: toy.Settings) -> None:
    """The tracks have one fixed spectrum and occupancy."""
    if given := list(settings.model_dump(exclude_defaults=True, exclude={"events"})):
        cause = f"The track simulator takes only a number of events, and not {', '.join(given)}."
        raise sr.UsageError(cause, "Leave the other settings out of [simulation].")


def _at(track: sr.Columns, z: sr.Array) -> sr.Array:
    """(x and y, tracks, planes)"""
    return np.stack([track[axis][:, None] + track[f"t{axis}"][:, None] * (z - _TRACKER) for axis in "xy"])


def _rows(columns: sr.Columns, kept: sr.Array) -> sr.Table:
    table = {name: np.broadcast_to(values, kept.shape)[kept] for name, values in columns.items()}
    return sr.Table(table, sr.offsets_of(kept.sum(1)))


class _Spectrometer(sr.Part):
    @property
    def layout(self) -> str:
        return "lepton"


class MuonSimulator(_Spectrometer):
    """A hadron's hits are mostly other particles'. Some hadrons punch through, and a sixth of the pions decay."""

    def simulate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> dict[str, sr.Table]:
        _refuse_settings(settings)
        track = _tracks(rng, events, [13, 211, 2212])
        species, p, aimed = np.abs(track["pdgId"]), track["p"][:, None], _at(track, _STATIONS)
        kicks = rng.normal(0, SCATTERING / p * np.sqrt(THICKNESSES), (2, events, len(ABSORBERS)))
        scattered = kicks @ np.maximum(_STATIONS - ABSORBERS[:, None], 0)
        decayed, through = (species == 211) & (rng.random(events) < 1 / 6), rng.random(events) < 0.1
        kink = rng.normal(0, 0.02 / p, (2, events, 1)) * (
            _STATIONS - rng.uniform(_MAGNET, _SHOWER_MAXIMUM, (events, 1))
        )
        pads = _PADS[:, None] * 2.0 ** np.clip(np.floor(np.log2(np.abs(aimed[:, :, :1]).max(0) / 300 + 1e-9)), 0, 3)
        unrelated = rng.uniform(-1, 1, aimed.shape) * (2 * pads + 0.3 * (_STATIONS - 13_000) / p**0.8)
        cases = [case[:, None] for case in (species == 13, decayed, through)]
        stray = np.select(cases, [scattered, 1.3 * scattered + kink, 3 * scattered], unrelated)
        x, y = (np.floor((aimed + np.where(rng.random((events, 4)) < 0.02, unrelated, stray)) / pads) + 0.5) * pads
        columns = {"x": x, "y": y, "z": _STATIONS, "padX": pads[0], "padY": pads[1], "station": np.arange(2, 6)}
        hits = _rows(columns, (p > [0, 0, 5, 9]) | (rng.random((events, 4)) < 0.5))
        return dict.fromkeys(("online", "state", "truth"), sr.Table(track)) | {"muon_hits": hits}


class ElectronSimulator(_Spectrometer):
    """An electron leaves its energy in a narrow shower. A hadron leaves a part, in a wider and less regular one."""

    def simulate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> dict[str, sr.Table]:
        _refuse_settings(settings)
        track = _tracks(rng, events, [11, 11, 211, 211, 321])
        electron, p = np.abs(track["pdgId"])[:, None] == 11, track["p"][:, None]
        impact = _at(track, np.array([_SHOWER_MAXIMUM]))
        width = np.array([40.4, 60.6, 121.2])[np.searchsorted([900, 1900], np.abs(impact).max(0))]
        steps = np.stack(np.divmod(np.arange(9), 3))[:, None] - 1
        cells = (np.floor(impact / width) + 0.5 + steps) * width
        centre = impact + rng.normal(0, np.where(electron, 3, 12), impact.shape)
        scale = np.where(electron, 9 * rng.lognormal(0, 0.12, impact.shape), 15 * rng.lognormal(0, 0.4, impact.shape))
        edges = [np.tanh((cells + side * width / 2 - centre) / (2 * scale)) for side in (-1, 1)]
        shares = ((edges[1] - edges[0]) / 2).prod(0) * rng.lognormal(0, np.where(electron, 0.05, 0.35), (events, 9))
        seen = np.where(
            electron, rng.normal(1, np.hypot(0.1 / np.sqrt(p), 0.02)), 0.25 + 0.8 * rng.beta(1.3, 3, p.shape)
        )
        energy = (
            p * seen * shares
            + rng.normal(0, 0.03, shares.shape)
            + rng.exponential(0.5, shares.shape) * (rng.random(shares.shape) < 0.05)
        )
        columns = {
            "x": cells[0],
            "y": cells[1],
            "width": width,
            "energy": energy,
            "crossed": ~steps.any(0),
            "inBlock": True,
        }
        return {
            **dict.fromkeys(("online", "truth"), sr.Table(track)),
            "impact": sr.Table({"x": impact[0, :, 0], "y": impact[1, :, 0]}),
            "cells": _rows(columns, np.ones(shares.shape, bool)),
        }
