"""The whole detector simulation, from generated particles to the tables of a file. Energies are in GeV.

`ShowerSimulator` and the pretraining call `simulate_detector`. A hit is a crystal above its threshold, and a link gives
a fraction of a hit to a cluster. An event's `activity` is its effective number of pile-up collisions, and `primary` is
the row of the generated particle that a deposit comes from. An `sr.Table` holds flat columns whose rows are grouped,
for example clusters by event. `owners` is each row's group, `positions` its place within the group, and `sums` adds up
over each group.

A flavour is the kind of particle that made a shower: a photon, an electron or a jet.
"""

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.fields import JET
from scouting_sr.plugins.ecal.simulation.clustering import cluster_hits
from scouting_sr.plugins.ecal.simulation.deposits import simulate_showers
from scouting_sr.plugins.ecal.simulation.geometry import N_CELLS
from scouting_sr.plugins.ecal.simulation.readout import pileup_particles, read_out
from scouting_sr.plugins.ecal.simulation.tracker import propagate

DEFAULT_PILEUP = 65.0
"""The mean number of collisions in an event."""

_ACTIVITY_SHAPE = 40
"""At a given number of collisions, an event's activity follows a gamma distribution with this shape."""
_RHO_RESOLUTION = 0.05

_LEAKAGE_RADIUS = 0.15
"""A cluster within this distance of a particle, in eta and phi, has that particle's energy behind it."""
_LEAKAGE_RESOLUTION = 0.3
_LEAKAGE_THRESHOLD = 0.5


def simulate_detector(rng: np.random.Generator, generated: sr.Table, pileup: float | None) -> dict[str, sr.Table]:
    """Return the clusters, hits, links and truth of these generated particles, with a mean of `pileup` collisions."""
    n_events = len(generated.offsets) - 1
    mean_collisions = DEFAULT_PILEUP if pileup is None else pileup
    collisions = np.rint(mean_collisions * rng.uniform(0.85, 1.15, n_events))
    activity = collisions * rng.gamma(_ACTIVITY_SHAPE, 1 / _ACTIVITY_SHAPE, n_events)

    arriving = propagate(rng, generated)
    signal = simulate_showers(rng, arriving)
    overlaid = simulate_showers(rng, pileup_particles(rng, generated, activity[generated.owners]))
    hits = read_out(rng, generated, signal.deposits, overlaid.deposits)
    clusters, links = _make_clusters(hits, n_events)

    # A particle's true deposit includes the faint deposits that are too small to be listed crystal by crystal.
    listed_energy = np.bincount(signal.deposits["primary"], signal.deposits["energy"], generated.size)
    faint_energy = np.bincount(arriving["primary"], signal.faint, generated.size)
    leaked_energy = np.bincount(arriving["primary"], signal.leaked, generated.size)
    generated = generated.with_columns(
        energy=generated["pt"] * np.cosh(generated["eta"]),
        simEnergy=listed_energy + faint_energy,
    )
    clusters = clusters.with_columns(
        leakage=_leakage(rng, clusters, generated, leaked_energy, activity),
        isSignal=_is_signal(clusters, generated),
    )
    file_hits, file_links = _index_within_events(clusters, hits, links)
    rho = activity * rng.normal(1, _RHO_RESOLUTION, n_events)
    return {
        "event": sr.Table({"rho": rho, "nPU": collisions.astype(np.int32)}),
        "clusters": clusters,
        "cluster_truth": clusters,
        "hits": file_hits,
        "links": file_links,
        "generated": generated,
    }


def _make_clusters(hits: sr.Table, n_events: int) -> tuple[sr.Table, sr.Table]:
    """Return each event's clusters by falling ET, and each cluster's links."""
    links, xyz = cluster_hits(hits["key"], hits["energy"])
    x, y, z = xyz.T
    first_hit = links["hit"][links.offsets[:-1]]
    columns = {
        "energy": links.sums(links["fraction"] * hits["energy"][links["hit"]]),
        "eta": np.arcsinh(z / np.hypot(x, y)),
        "phi": np.arctan2(y, x),
        "simEnergy": links.sums(links["fraction"] * hits["signal"][links["hit"]]),
        "iz": hits["iz"][first_hit],
        "unsorted_row": np.arange(len(first_hit)),
    }
    event_of_cluster = hits["key"][first_hit] // N_CELLS  # A hit's key is event * N_CELLS + cell.
    clusters = sr.Table.grouped(columns, event_of_cluster, n_events)
    clusters = clusters.sorted(-clusters["energy"] / np.cosh(clusters["eta"]))
    # The links are grouped by cluster, and their groups must follow the clusters into the new order.
    return clusters, links.of_parents(clusters["unsorted_row"])


def _leakage(
    rng: np.random.Generator, clusters: sr.Table, generated: sr.Table, leaked_energy: sr.Array, activity: sr.Array
) -> sr.Array:
    """Return the measured energy behind each cluster over the cluster's own, as in H/E.

    That energy comes from the tails of showers, from the hadrons of jets and from pile-up.
    """
    hadronic_energy = generated["energy"] * np.minimum(generated["pt"] / 40, 0.6) * rng.beta(0.5, 2, generated.size)
    behind_particle = leaked_energy + np.where(generated["flavour"] == JET, hadronic_energy, 0)
    # `members` gives for each cluster the row of the nearest particle within the radius, or -1.
    nearby_particle = sr.simulation.members(generated, clusters, _LEAKAGE_RADIUS)
    from_particle = np.where(nearby_particle >= 0, behind_particle[nearby_particle], 0)
    from_pileup = rng.gamma(0.35, 0.05 * activity[clusters.owners] * np.cosh(clusters["eta"]))
    measured = (from_particle + from_pileup) * rng.lognormal(0, _LEAKAGE_RESOLUTION, clusters.size)
    return np.asarray(np.where(measured > _LEAKAGE_THRESHOLD, measured, 0) / clusters["energy"])


def _is_signal(clusters: sr.Table, generated: sr.Table) -> sr.Array:
    """Return which clusters owe a third of their energy to a particle, or hold a quarter of its whole deposit."""
    nearest_particle = sr.simulation.members(generated, clusters, np.inf)
    threshold = np.minimum(clusters["energy"] / 3, generated["simEnergy"][nearest_particle] / 4)
    return np.asarray(clusters["simEnergy"] > threshold)


def _index_within_events(clusters: sr.Table, hits: sr.Table, links: sr.Table) -> tuple[sr.Table, sr.Table]:
    """Return the clustered hits and the links as a file has them: grouped by event, with indices within the event."""
    n_events = len(clusters.offsets) - 1
    is_clustered = np.bincount(links["hit"], minlength=hits.size) > 0
    clustered = hits.where(is_clustered)
    file_hits = sr.Table.grouped(clustered.columns, clustered["key"] // N_CELLS, n_events)
    row_in_file_hits = np.cumsum(is_clustered) - 1
    columns = {
        "cluster": clusters.positions[links.owners],
        "hit": file_hits.positions[row_in_file_hits[links["hit"]]],
        "fraction": links["fraction"],
    }
    return file_hits, sr.Table(columns, links.offsets[clusters.offsets])
