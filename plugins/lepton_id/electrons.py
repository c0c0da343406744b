"""The features of electron identification: the energy and the shape of a track's shower in the calorimeter.

They are the E/p, barycentre distance and second moments of "Real-time lepton identification at LHCb in Run 3 using
Lipschitz neural networks".

The core calls `ElectronFeatures.build`, inherited from `TrackFeatures`, on each chunk of events. An `sr.Table` holds
flat columns whose rows are grouped, for example cells by track. `owners` is each row's group, `positions` its place
within the group, and `sums` adds up over each group.

In a field, `gt`, `ge` and `le` give the valid range, and `input` says how the network sees it. Nine values in ten lie
below `usual`, so many larger ones suggest a wrong unit.
"""

from typing import ClassVar

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.lepton_id.tracks import Track, TrackFeatures, millimetres, track_index

_LOG = sr.LogAbs()
_FARTHEST_CROSSED_CELL = 500.0
"""In mm. No crossed cell is farther than this, plus its own width, from the track at the shower's maximum."""


class ElectronTrack(Track):
    """A track with the features of its shower.

    A crossed cell is one that the track passes through. The block is the 3 by 3 cells around the crossed cell with the
    most energy. `eOverP3x3`, `d2` and the moments use the block's cells with positive energy.
    """

    eOverP: float = sr.field("", "Energy of the crossed cells over p", input=sr.Linear(), required=True)
    eOverP3x3: float = sr.field("", "The same for the block's positive cells", ge=0, input=sr.Linear(), required=True)
    d2: float = sr.field(
        "", "Squared distance of their barycentre from the track, in cells", ge=0, input=_LOG, required=True
    )
    sxx: float = sr.field("", "Their second moment in x, in cells", ge=0, input=_LOG, required=True)
    syy: float = sr.field("", "The same in y", ge=0, input=_LOG, required=True)
    sxy: float = sr.field("mm2", "Their mixed moment", input=_LOG, required=True)


class Impact(sr.Fields):
    """Where a track meets the calorimeter."""

    x: float = millimetres("The track at the depth of the shower's maximum")
    y: float = millimetres("The track at the depth of the shower's maximum")


class Cell(sr.Fields):
    """A calorimeter cell near a track."""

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
    """The input check that a cell which a track crosses is near that track.

    This catches a file that gives the cells in cm and the tracks in mm, or the reverse. A range check on a single field
    cannot.
    """

    def about(self) -> tuple[str, str]:
        """Return the field that is checked, and the words that follow "3 values of cells.x" in the message."""
        return "cells.x", "are, with their y, crossed cells that lie far from their track"

    def broken(self, events: sr.Events) -> sr.Array:
        """Return for each cell whether it breaks the rule."""
        cells = events["cells"]
        impact = events["impact"]
        cell_rows, track_rows = _crossed_cells_and_their_tracks(cells, impact)
        distance_x = np.abs(cells["x"][cell_rows] - impact["x"][track_rows])
        distance_y = np.abs(cells["y"][cell_rows] - impact["y"][track_rows])
        is_far = np.maximum(distance_x, distance_y) > _FARTHEST_CROSSED_CELL + cells["width"][cell_rows]
        is_broken = np.zeros(cells.size, bool)
        is_broken[cell_rows] = is_far & sr.usable(impact)[track_rows]
        return is_broken


def _crossed_cells_and_their_tracks(cells: sr.Table, tracks: sr.Table) -> tuple[sr.Array, sr.Array]:
    """Return the rows of the usable crossed cells whose track is known, and the rows of those tracks."""
    cell_rows = np.flatnonzero((cells["crossed"] > 0) & sr.usable(cells))
    event = np.searchsorted(cells.offsets, cell_rows, side="right") - 1
    tracks_in_event = np.diff(tracks.offsets)[event]
    # With no index, the track is known only in an event that has just one.
    index = cells["track"][cell_rows] if "track" in cells else np.where(tracks_in_event == 1, 0, np.nan)
    is_known = index < tracks_in_event
    return cell_rows[is_known], tracks.offsets[event[is_known]] + index[is_known].astype(int)


class ElectronFeatures(TrackFeatures):
    """Builds tracks with the features of `ElectronTrack`, from their calorimeter cells."""

    FEATURES: ClassVar[tuple[str, ...]] = ("eOverP", "eOverP3x3", "d2", "sxx", "syy", "sxy")
    TRACK_FIELDS: ClassVar[type[sr.Fields]] = ElectronTrack
    STATE_TABLE: ClassVar[str] = "impact"
    STATE_FIELDS: ClassVar[type[sr.Fields]] = Impact
    DEPOSIT_TABLE: ClassVar[str] = "cells"
    DEPOSIT_FIELDS: ClassVar[type[sr.Fields]] = Cell

    def compute(self, track: sr.Columns, deposits: sr.Table) -> sr.Columns:
        """Return the features. Those in units of a cell are NaN with no crossed cell, or no energy in the block."""
        crossed = deposits.where(deposits["crossed"] > 0)
        crossed = crossed.sorted(-crossed["energy"], crossed["width"])
        # The unit of length is the width of the crossed cell with most energy.
        cell_width = crossed.sums(np.where(crossed.positions == 0, crossed["width"], 0.0))

        block = deposits.where((deposits["inBlock"] > 0) & (deposits["energy"] > 0))
        block_energy = block.sums(block["energy"])
        energy_share = block["energy"] / block_energy[block.owners]
        cell_area = np.where((cell_width > 0) & (block_energy > 0), cell_width**2, np.nan)

        barycentre_x = block.sums(energy_share * block["x"])
        barycentre_y = block.sums(energy_share * block["y"])
        dx = _from_barycentre(block, block["x"], energy_share)
        dy = _from_barycentre(block, block["y"], energy_share)
        return {
            "eOverP": crossed.sums(crossed["energy"]) / track["p"],
            "eOverP3x3": block_energy / track["p"],
            "d2": ((barycentre_x - track["x"]) ** 2 + (barycentre_y - track["y"]) ** 2) / cell_area,
            "sxx": block.sums(energy_share * dx * dx) / cell_area,
            "syy": block.sums(energy_share * dy * dy) / cell_area,
            "sxy": block.sums(energy_share * dx * dy),
        }


def _from_barycentre(block: sr.Table, position: sr.Array, energy_share: sr.Array) -> sr.Array:
    """Return each cell's position relative to the energy-weighted mean of its block."""
    track = block.owners
    # Subtracting the first cell's position avoids rounding errors: cells in one line get a moment of exactly zero.
    from_first_cell = position - position[block.offsets[track]]
    return np.asarray(from_first_cell - block.sums(energy_share * from_first_cell)[track])
