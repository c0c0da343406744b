"""The toy detector: it adds pile-up, and reconstructs the same particles once online and once offline.

`sample.py` calls `collide`, which returns particle-flow candidates. Online and offline start from the same smeared
measurements. The trigger differs in three ways: it fails to build about a third of the charged hadrons' tracks, whose
energy then shows as a neutral deposit beside a pixel track; its hadron response is lower; and its ECAL calibration lags
behind a drifting detector. `vertices.py` says which collision each track is taken to come from.

Momenta are in GeV and lengths in cm. The resolutions and other numbers in the formulas are plausible for CMS, and are
not fitted to it. Changing the order in which random numbers are drawn changes the events that a given seed produces.
`rng.spawn` makes an independent generator, and leaves the numbers that `rng` goes on to draw as they are.
"""

import math
from collections.abc import Sequence

import numpy as np

from scouting_sr.core.expressions import wrap
from scouting_sr.core.interfaces.simulator import Collisions, Generated, WithPileUp
from scouting_sr.core.interfaces.tables import Array, Columns, Table, concatenate, offsets_of
from scouting_sr.core.simulation.particle_codes import (
    CHARGED_HADRON,
    NEUTRAL_HADRON,
    PENETRATING_LEPTON,
    PHOTON,
    SHOWERING_LEPTON,
)
from scouting_sr.core.simulation.reconstruction import TRACKER_MAX_ETA, bend, is_charged, joined
from scouting_sr.core.simulation.vertices import OFFLINE_ASSOCIATION, ONLINE_ASSOCIATION, with_vertices

_START_TIME = 1_700_000_000
"""The start of the data taking, in Unix seconds."""
_DURATION = 3 * 86_400
"""The length of the data taking, in seconds."""
_CALIBRATION_PERIOD = 86_400
"""The seconds between two calibrations of the trigger's ECAL."""
_ECAL_LOSS_PER_PERIOD = 0.04
"""The fraction of its response that the ECAL loses between two calibrations."""

_CANDIDATE_MIN_PT = 0.6
_PARTICLES_PER_COLLISION = 3
_OFFLINE_TRACKING_EFFICIENCY = 0.95
_ONLINE_TRACKING_EFFICIENCY = 0.68
"""For charged hadrons of low pt. Leptons are always tracked."""
_ONLINE_HADRON_RESPONSE = 0.9
_PIXEL_TRACK_MIN_PT = 0.8
_PIXEL_TRACK_EFFICIENCY = 0.92
_DZ_RESOLUTION = 0.01
_CANDIDATE_COLUMNS = ("pt", "eta", "phi", "pdgId", "dz", "dxy", "normChi2")


def collide(
    rng: np.random.Generator,
    generated: Sequence[Generated],
    pileup: float,
    elapsed: Array,
    pileup_simulators: Sequence[WithPileUp] = (),
) -> Collisions:
    """Put the generated particles of some events into the detector.

    Args:
        rng: the source of random numbers.
        generated: what each plugin's simulator has put into those events.
        pileup: the mean number of other collisions. It falls from 1.3 to 0.7 times this during the data taking.
        elapsed: each event's time, as a share of the data taking.
        pileup_simulators: the simulators that add objects of their own to the pile-up.
    """
    n_collisions = rng.poisson(pileup * (1.3 - 0.6 * elapsed))
    seconds_since_calibration = elapsed * _DURATION % _CALIBRATION_PERIOD
    calibration_error = -_ECAL_LOSS_PER_PERIOD * seconds_since_calibration / _CALIBRATION_PERIOD
    measured = [_measure(rng, _with_pileup(rng, generated, n_collisions), calibration_error)]

    n_events = len(elapsed)
    vertex_rng, pileup_rng = rng.spawn(2)
    pileup_objects = [Table(dict.fromkeys(("pt", "eta", "phi"), np.zeros(0)), np.zeros(n_events + 1, np.int64))]
    for simulator in pileup_simulators:
        made = simulator.generate_pileup(pileup_rng, n_collisions)
        particles = _true_particles(made)
        event_of_particle = particles.pop("event")
        measured.append(_measure(pileup_rng, Table.grouped(particles, event_of_particle, n_events), calibration_error))
        pileup_objects.append(made.primaries)
    online, offline, pixel_tracks = (joined(tables) for tables in zip(*measured, strict=True))

    event = {
        "timestamp": _packed_timestamp(_START_TIME + elapsed * _DURATION),
        "rho": np.maximum(0.55 * n_collisions + rng.normal(1, 1, n_events), 0),
        "nVertices": 1 + rng.binomial(n_collisions, 0.7),
        "nTracks": np.diff(pixel_tracks.offsets),
        "vertex_z": rng.normal(0, 5, n_events),
        "lag": calibration_error,
    }
    return Collisions(
        event=Table(event, np.arange(n_events + 1)),
        online=with_vertices(vertex_rng, _with_significances(online), event["nVertices"], ONLINE_ASSOCIATION),
        offline=with_vertices(vertex_rng, _with_significances(offline), event["nVertices"], OFFLINE_ASSOCIATION),
        tracks=pixel_tracks,
        pileup=joined(pileup_objects),
    )


def _packed_timestamp(seconds: Array) -> Array:
    """Return times as CMS stores them: whole seconds in the upper 32 bits, and microseconds in the lower ones."""
    microseconds = (seconds % 1 * 1e6).astype(np.uint64)
    return np.asarray(seconds.astype(np.uint64) << np.uint64(32) | microseconds)


def _with_pileup(rng: np.random.Generator, generated: Sequence[Generated], n_collisions: Array) -> Table:
    """Return the generated particles and soft ones, shuffled in each event, with their true dz and dxy."""
    n_events = len(n_collisions)
    soft_per_event = rng.poisson(_PARTICLES_PER_COLLISION * (n_collisions + 1))
    n_soft = int(soft_per_event.sum())
    species = [CHARGED_HADRON, -CHARGED_HADRON, PHOTON, NEUTRAL_HADRON]
    soft = {
        "pt": _CANDIDATE_MIN_PT + rng.exponential(0.7, n_soft),
        "eta": rng.uniform(-3, 3, n_soft),
        "phi": rng.uniform(-math.pi, math.pi, n_soft),
        "pdgId": rng.choice(species, n_soft, p=[0.3, 0.3, 0.3, 0.1]),
        "dz": rng.normal(0, 7, n_soft),
        "dxy": np.zeros(n_soft),
        "event": np.repeat(np.arange(n_events), soft_per_event),
    }
    columns = concatenate([soft, *map(_true_particles, generated)])
    event = columns.pop("event")
    order = np.argsort(event + rng.random(len(event)))
    offsets = offsets_of(np.bincount(event, minlength=n_events))
    return Table({name: column[order] for name, column in columns.items()}, offsets)


def _true_particles(generated: Generated) -> Columns:
    """Return a simulator's particles with their event. They start at the leading vertex, unless it says otherwise."""
    particles = generated.particles
    event = generated.primaries.owners[particles.owners]
    return dict.fromkeys(("dz", "dxy"), np.zeros(particles.size)) | particles.columns | {"event": event}


def _measure(rng: np.random.Generator, particles: Table, calibration_error: Array) -> tuple[Table, Table, Table]:
    """Return the online candidates, the offline candidates and the pixel tracks that these particles give."""
    is_trackable = is_charged(particles) & (np.abs(particles["eta"]) < TRACKER_MAX_ETA)
    online, offline = _reconstruct_candidates(rng, particles, is_trackable, calibration_error)
    return online, offline, _pixel_tracks(rng, particles, is_trackable)


def _reconstruct_candidates(
    rng: np.random.Generator, particles: Table, is_trackable: Array, calibration_error: Array
) -> tuple[Table, Table]:
    """Return the online and the offline candidates. `calibration_error` is the trigger's, for each event."""
    # Online and offline compare the same random number with their efficiency, so every online track exists offline too.
    tracking_difficulty = rng.random(particles.size)
    deposits = _calorimeter_deposits(rng, particles)
    tracks = _full_tracks(rng, particles)

    species = np.abs(particles["pdgId"])
    is_lepton = (species == SHOWERING_LEPTON) | (species == PENETRATING_LEPTON)
    online_efficiency = _ONLINE_TRACKING_EFFICIENCY - 0.1 * np.tanh(particles["pt"] / 100)
    tracked_online = is_trackable & (is_lepton | (tracking_difficulty < online_efficiency))
    tracked_offline = is_trackable & (is_lepton | (tracking_difficulty < _OFFLINE_TRACKING_EFFICIENCY))

    ecal_response = 1 + calibration_error[particles.owners]
    online_response = np.where(deposits["pdgId"] == PHOTON, ecal_response, _ONLINE_HADRON_RESPONSE)
    online_deposits = deposits | {"pt": deposits["pt"] * online_response}
    online = _candidates(tracks, online_deposits, tracked_online)
    offline = _candidates(tracks, deposits, tracked_offline)
    return online, offline


def _calorimeter_deposits(rng: np.random.Generator, particles: Table) -> Columns:
    """Return each particle as the calorimeters alone see it: as a photon or a neutral hadron."""
    pt = particles["pt"]
    eta = particles["eta"]
    species = np.abs(particles["pdgId"])
    energy = np.maximum(pt * np.cosh(eta), 0.1)
    is_electromagnetic = (species == SHOWERING_LEPTON) | (species == PHOTON)

    # Each resolution is a stochastic and a constant term, added in quadrature.
    ecal_resolution = np.hypot(0.03 / np.sqrt(energy), 0.005)
    hcal_resolution = np.hypot(0.7 / np.sqrt(energy + 2), 0.06)
    resolution = np.where(is_electromagnetic, ecal_resolution, hcal_resolution)
    angular_resolution = np.where(is_electromagnetic, 0.003, 0.02)

    response = np.where(is_electromagnetic, 1.0, 1 - 0.45 / np.sqrt(1 + energy / 5))
    response[species == PENETRATING_LEPTON] = 0
    hadron_charge = np.where(species == CHARGED_HADRON, np.sign(particles["pdgId"]), 0)
    phi_at_calorimeter = particles["phi"] - hadron_charge * bend(np.maximum(pt, 0.1), eta)

    deposits = {
        "pt": pt * response * np.exp(rng.normal(0, resolution)),
        "eta": eta + rng.normal(0, angular_resolution),
        "phi": wrap(phi_at_calorimeter + rng.normal(0, angular_resolution)),
    }
    # A quarter of the hadrons start to shower in the ECAL, and are taken for photons.
    showers_early = rng.random(particles.size) < 0.25
    return deposits | {"pdgId": np.where(is_electromagnetic | showers_early, PHOTON, NEUTRAL_HADRON)}


def _full_tracks(rng: np.random.Generator, particles: Table) -> Table:
    """Return each particle as the whole tracker would measure it. Its direction and species are the true ones."""
    pt = particles["pt"]
    return particles.with_columns(
        pt=pt * np.exp(rng.normal(0, np.hypot(0.01, 1e-4 * pt))),
        dz=particles["dz"] + rng.normal(0, _DZ_RESOLUTION, particles.size),
        dxy=particles["dxy"] + rng.normal(0, _dxy_resolution(pt)),
        normChi2=rng.gamma(6, 1 / 6, particles.size),
    )


def _dxy_resolution(pt: Array) -> Array:
    """Return the resolution of a full track's dxy. Soft tracks scatter more in the material."""
    return np.asarray(0.005 + 0.01 / np.maximum(pt, 0.5))


def _with_significances(candidates: Table) -> Table:
    """Add each impact parameter divided by its uncertainty. Like the impact parameter, it is 0 without a track."""
    return candidates.with_columns(
        dzSig=candidates["dz"] / _DZ_RESOLUTION, dxySig=candidates["dxy"] / _dxy_resolution(candidates["pt"])
    )


def _candidates(tracks: Table, deposits: Columns, is_tracked: Array) -> Table:
    """Return the particles above the threshold, each from its track if it has one, and otherwise from its deposit."""
    kept = np.flatnonzero(np.where(is_tracked, tracks["pt"], deposits["pt"]) > _CANDIDATE_MIN_PT)
    # Picking rows from the deposits followed by the tracks is much faster than np.where on each column.
    rows = kept + tracks.size * is_tracked[kept]
    zeros = np.zeros(tracks.size)
    columns = {name: np.append(deposits.get(name, zeros), tracks[name]).take(rows) for name in _CANDIDATE_COLUMNS}
    return Table(columns, np.searchsorted(kept, tracks.offsets))


def _pixel_tracks(rng: np.random.Generator, particles: Table, is_trackable: Array) -> Table:
    """Return the tracks that the trigger finds in the pixel detector alone, which measures pt poorly."""
    pt = particles["pt"]
    size = particles.size
    pt_resolution = np.minimum(0.05 + 0.01 * pt, 1.0)
    columns = {
        "pt": np.minimum(pt * np.exp(rng.normal(0, pt_resolution)), 1000),
        "eta": particles["eta"] + rng.normal(0, 0.001, size),
        "phi": wrap(particles["phi"] + rng.normal(0, 0.002, size)),
        "dz": particles["dz"] + rng.normal(0, 0.02, size),
        "dxy": particles["dxy"] + rng.normal(0, 0.015, size),
        "normChi2": rng.gamma(2, 0.5, size),
    }
    is_found = is_trackable & (pt > _PIXEL_TRACK_MIN_PT) & (rng.random(size) < _PIXEL_TRACK_EFFICIENCY)
    return Table(columns, particles.offsets).where(is_found)
