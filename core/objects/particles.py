"""Puts particle-flow candidates and pixel tracks into one array for numba, and finds the unpromoted tracks.

An unpromoted track is a pixel track that the trigger did not turn into a charged particle-flow candidate. A chunk is
the events that are read at one time. `clouds` and `features` use this module to collect and sum the particles around
each object.
"""

from typing import NamedTuple

import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import UNUSABLE, Array, Columns, Table
from scouting_sr.core.objects.geometry import delta_r2
from scouting_sr.core.objects.kinds import NEGATIVE, NEUTRAL, PARTICLE_COLUMNS, PHOTON, POSITIVE, TRACK

PT, ETA, PHI, KIND = (PARTICLE_COLUMNS.index(name) for name in ("pt", "eta", "phi", "kind"))
"""Rows of `Particles.values`. Those after KIND hold the optional track parameters."""

_FAR_AWAY = np.float32(1e6)
"""The eta that an unusable track is given, so that no candidate is near it."""
_TIE = 1e-12
"""Squared distances that differ by less than this are equal."""

# Particle Data Group codes. Particle flow gives the code 2 to an electromagnetic deposit in the forward calorimeter.
_LEPTON_CODES = (11, 13)
_CHARGED_HADRON_CODES = (211, 321, 2212)
_PHOTON_CODES = (22, 2)


class Particles(NamedTuple):
    """All candidates of a chunk of events, followed by all its tracks.

    Attributes:
        values: float32, of shape (len(PARTICLE_COLUMNS), particles). A value that the file lacks is zero.
        flags: one for each particle.
        candidate_offsets: where each event's candidates start and end.
        track_offsets: where each event's tracks start and end. The first is the number of candidates.
    """

    values: Array
    flags: Array
    candidate_offsets: Array
    track_offsets: Array

    @classmethod
    def of(cls, candidates: Table, tracks: Table | None = None) -> "Particles":
        """Pack a chunk's candidates, and its tracks if it has any."""
        if tracks is None:
            tracks = Table({"flags": np.zeros(0, np.uint8)}, np.zeros_like(candidates.offsets))
        candidate_rows = slice(0, candidates.size)
        track_rows = slice(candidates.size, None)

        values = np.empty((len(PARTICLE_COLUMNS), candidates.size + tracks.size), np.float32)
        for column, name in zip(values, PARTICLE_COLUMNS, strict=True):
            column[candidate_rows] = candidates.columns.get(name, 0)
            column[track_rows] = tracks.columns.get(name, 0)
        values[KIND, candidate_rows] = _kinds_of(np.array(candidates["pdgId"])) if "pdgId" in candidates else NEUTRAL
        values[KIND, track_rows] = TRACK

        track_parameters = values[KIND + 1 :]
        if np.isnan(
            track_parameters.min(initial=0)
        ):  # This test is much faster than nan_to_num, which is rarely needed.
            np.nan_to_num(track_parameters, copy=False)

        flags = np.concatenate([candidates["flags"], tracks["flags"]])
        return cls(values, flags, np.array(candidates.offsets), candidates.size + tracks.offsets)

    def columns(self, rows: slice) -> Columns:
        """Return views of some consecutive particles, by column name."""
        return dict(zip(PARTICLE_COLUMNS, self.values[:, rows], strict=True))

    def take(self, rows: Array) -> Columns:
        """Return copies of the particles in these rows, by column name."""
        # The rows are known to be in range, and "clip" is faster than checking them.
        return dict(zip(PARTICLE_COLUMNS, self.values.take(rows, axis=1, mode="clip"), strict=True))


@compiled()
def _kinds_of(pdg_ids: Array) -> Array:
    """Return the `kind` of each candidate from its particle code."""
    kinds = np.empty(len(pdg_ids), np.float32)
    for row, pdg_id in enumerate(pdg_ids):
        species = abs(pdg_id)
        is_lepton = _is_among(species, _LEPTON_CODES)
        is_charged = is_lepton | _is_among(species, _CHARGED_HADRON_CODES)
        # Among leptons, the positive code is the negative particle.
        kind_if_charged = POSITIVE if (pdg_id > 0) != is_lepton else NEGATIVE
        kind_if_neutral = PHOTON if _is_among(species, _PHOTON_CODES) else NEUTRAL
        kinds[row] = kind_if_charged if is_charged else kind_if_neutral
    return kinds


@compiled()
def _is_among(species: float, codes: tuple[int, ...]) -> bool:
    """Return `species in codes`, without the branches that `in` would compile to."""
    is_among = False
    for code in codes:
        is_among |= species == code
    return is_among


@compiled(fastmath={"nnan", "nsz"})
def unpromoted(particles: Particles, veto: float, exclusive: bool) -> Array:
    """Return for each particle whether it is a candidate, or a track that no charged candidate was made from.

    A charged candidate vetoes the tracks within the distance `veto`. With `exclusive`, it vetoes only the closest.
    """
    values, flags, candidate_offsets, track_offsets = particles
    keep = np.ones(len(flags), np.bool_)
    most_tracks = np.diff(track_offsets).max() if len(track_offsets) > 1 else 0
    # An event's tracks are copied to these arrays, so that the inner loops can use vector instructions.
    track_eta, track_phi, distance2 = np.empty((3, most_tracks))
    for event in range(len(candidate_offsets) - 1):
        first_track = track_offsets[event]
        n_tracks = track_offsets[event + 1] - first_track
        for track in range(n_tracks):
            is_usable = flags[first_track + track] & UNUSABLE == 0
            track_eta[track] = values[ETA, first_track + track] if is_usable else _FAR_AWAY
            track_phi[track] = values[PHI, first_track + track] if is_usable else np.float32(0)
        keep_track = keep[first_track : first_track + n_tracks]
        for candidate in range(candidate_offsets[event], candidate_offsets[event + 1]):
            if not (values[KIND, candidate] <= NEGATIVE and flags[candidate] & UNUSABLE == 0):
                continue
            veto2 = veto * veto
            least_distance2 = veto2
            for track in range(n_tracks):
                distance2[track] = delta_r2(
                    track_eta[track], track_phi[track], values[ETA, candidate], values[PHI, candidate]
                )
                least_distance2 = min(least_distance2, distance2[track])
            if exclusive:
                veto2 = min(veto2, least_distance2 + _TIE)
            for track in range(n_tracks):
                keep_track[track] &= distance2[track] >= veto2
    return keep
