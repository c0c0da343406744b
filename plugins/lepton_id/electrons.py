"""The energy and the shape of a track's shower in the calorimeter."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.lepton_id.tracks import Track, TrackFeatures, millimetres, track_index

_LOG = sr.LogAbs()
_FARTHEST = 500.0
"""mm. A track crosses no cell that is farther than this, and the cell's width, from its place at the shower maximum."""


class ElectronTrack(Track):
    eOverP: float = sr.field("", "Energy of the crossed cells over p", input=sr.Linear(), required=True)
    eOverP3x3: float = sr.field("", "The same for the block's positive cells", ge=0, input=sr.Linear(), required=True)
    d2: float = sr.field(
        "", "Squared distance of their barycentre from the track, in cells", ge=0, input=_LOG, required=True
    )
    sxx: float = sr.field("", "Their second moment in x, in cells", ge=0, input=_LOG, required=True)
    syy: float = sr.field("", "The same in y", ge=0, input=_LOG, required=True)
    sxy: float = sr.field("mm2", "Their mixed moment", input=_LOG, required=True)


class Impact(sr.Fields):
    x: float = millimetres("The track at the depth of the shower's maximum")
    y: float = millimetres("The track at the depth of the shower's maximum")


class Cell(sr.Fields):
    x: float = millimetres("Centre")
    y: float = millimetres("Centre")
    width: float = millimetres("Side. Below this range it would be in cm", ge=13)
    energy: float = sr.field("GeV", "Energy; noise can make it negative", ge=-100, le=7000, usual=500, required=True)
    crossed: int = sr.field("", "Whether the track passes through it", ge=0, le=1, dtype="int32", required=True)
    inBlock: int = sr.field(
        "", "Whether it is, or touches, the crossed cell with most energy", ge=0, le=1, dtype="int32", required=True
    )
    track: int = track_index()


class CrossedCellsLieOnTheTrack(sr.Part):
    """It notices when only one of the two tables is in cm, which no range of a single field can."""

    def about(self) -> tuple[str, str]:
        return "cells.x", "are, with their y, crossed cells that lie far from their track"

    def broken(self, events: sr.Events) -> sr.Array:
        cells, impact = events["cells"], events["impact"]
        rows = np.flatnonzero((cells["crossed"] > 0) & sr.usable(cells))
        event = np.searchsorted(cells.offsets, rows, side="right") - 1
        tracks = np.diff(impact.offsets)[event]
        index = cells["track"][rows] if "track" in cells else np.where(tracks == 1, 0, np.nan)
        known = index < tracks
        rows, track = rows[known], impact.offsets[event[known]] + index[known].astype(int)
        distance = np.maximum(*(np.abs(cells[axis][rows] - impact[axis][track]) for axis in "xy"))
        found = np.zeros(cells.size, bool)
        found[rows] = (distance > _FARTHEST + cells["width"][rows]) & sr.usable(impact)[track]
        return found


class ElectronFeatures(TrackFeatures):
    NAMES: ClassVar[tuple[str, ...]] = ("eOverP", "eOverP3x3", "d2", "sxx", "syy", "sxy")
    TABLES: ClassVar[Mapping[str, type[sr.Fields]]] = {"online": ElectronTrack, "impact": Impact, "cells": Cell}

    def compute(self, track: sr.Columns, deposits: sr.Table) -> sr.Columns:
        crossed = deposits.where(deposits["crossed"] > 0)
        crossed = crossed.sorted(-crossed["energy"], crossed["width"])
        width = crossed.sums(crossed["width"] * (crossed.positions == 0))
        block = deposits.where((deposits["inBlock"] > 0) & (deposits["energy"] > 0))
        energy, owners = block.sums(block["energy"]), block.owners
        share, area = block["energy"] / energy[owners], np.where((width > 0) & (energy > 0), width**2, np.nan)
        # From the first cell, so that cells in one line have a moment of exactly zero across it.
        x, y = (block[axis] - block[axis][block.offsets[owners]] for axis in "xy")
        x, y = (values - block.sums(share * values)[owners] for values in (x, y))
        return {
            "eOverP": crossed.sums(crossed["energy"]) / track["p"],
            "eOverP3x3": energy / track["p"],
            "d2": sum((block.sums(share * block[axis]) - track[axis]) ** 2 for axis in "xy") / area,
            "sxx": block.sums(share * x * x) / area,
            "syy": block.sums(share * y * y) / area,
            "sxy": block.sums(share * x * y),
        }
