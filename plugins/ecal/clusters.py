"""From an event's clusters to seeds, their neighbours, and superclusters that share no cluster."""

import itertools
from collections.abc import Callable

import numpy as np

import scouting_sr as sr

MOST_CLUSTERS = 5000
REACH = 0.7
"""In eta and in phi. No window is larger."""
_PAIRS_AT_ONCE = 1 << 18


def ranked(events: sr.Events) -> sr.Table:
    """The valid clusters by falling ET. `index` is each one's row in its event, and `source` in the whole table."""
    clusters = events["clusters"]
    if (most := np.diff(clusters.offsets).max(initial=0)) > MOST_CLUSTERS:
        cause = f"One event has {most:,} clusters; the limit is {MOST_CLUSTERS:,}."
        raise sr.DataError(cause, "Check that the layout names the clusters' branches, and not the hits'.")
    valid = clusters.with_columns(index=clusters.positions, source=np.arange(clusters.size)).where(sr.usable(clusters))
    valid = valid.with_columns(et=valid["energy"] / np.cosh(valid["eta"]))
    return valid.sorted(-valid["et"], valid["eta"], valid["phi"])


def round_seeds(clusters: sr.Table, seeds: sr.Array, *shapes: Callable[[sr.Table], sr.Array]) -> list[sr.Table]:
    """For each shape, the clusters that it takes round each of these rows of the ranked ones.

    A shape chooses among the seed itself, which comes first, and the softer clusters of its part of the detector.
    `cluster` is the row. `dEta` counts away from the middle of the detector.
    """
    counts = clusters.offsets[clusters.owners[seeds] + 1] - seeds
    cuts = np.searchsorted(np.cumsum(counts), np.arange(_PAIRS_AT_ONCE, counts.sum(), _PAIRS_AT_ONCE))
    found: list[list[sr.Table]] = [[] for _ in shapes]
    for first, last in itertools.pairwise([0, *cuts, len(seeds)]):
        near = _near(clusters, seeds[first:last], counts[first:last])
        for parts, shape in zip(found, shapes, strict=True):
            parts.append(near.where(shape(near)))
    return [sr.concatenate_tables(parts) for parts in found]


def _near(clusters: sr.Table, seeds: sr.Array, counts: sr.Array) -> sr.Table:
    eta, phi, part, offsets = clusters["eta"], clusters["phi"], clusters["iz"], sr.offsets_of(counts)
    rows = np.repeat(seeds - offsets[:-1], counts) + np.arange(offsets[-1])
    close = np.abs(sr.wrap(phi[rows] - np.repeat(phi[seeds], counts))) < REACH
    near = sr.Table({"cluster": rows}, offsets).where(close)
    near = near.with_columns(seed=seeds[near.owners])
    rows, seed = near["cluster"], near["seed"]
    near = near.where((np.abs(eta[rows] - eta[seed]) < REACH) & (part[rows] == part[seed]))
    rows, seed = near["cluster"], near["seed"]
    return near.with_columns(
        dEta=np.where(eta[seed] < 0, eta[seed] - eta[rows], eta[rows] - eta[seed]),
        dPhi=sr.wrap(phi[rows] - phi[seed]),
        seedEta=eta[seed],
        isSeed=rows == seed,
        **{name: clusters[name][rows] for name in ("energy", "et", "eta", "phi", "index")},
    )


def cascade(claims: sr.Table, turn: sr.Array, clusters: int) -> sr.Array:
    """For each cluster, the window that gets it, or -1.

    `claims` has the `cluster`s that each window accepts, its seed first. `turn` is each window's place in its event.
    A window whose seed has been taken gets nothing.
    """
    winner, window = np.full(clusters, -1), claims.owners
    seed = claims["cluster"][claims.offsets[window]]
    order = np.argsort(turn[window], kind="stable")
    for rows in np.split(order, np.cumsum(np.bincount(turn[window]))[:-1]):
        free = rows[(winner[seed[rows]] < 0) & (winner[claims["cluster"][rows]] < 0)]
        winner[claims["cluster"][free]] = window[free]
    return winner


def settled(claims: sr.Table, turn: sr.Array, clusters: int) -> sr.Table:
    """The claims that hold."""
    return claims.where(cascade(claims, turn, clusters)[claims["cluster"]] == claims.owners)


def summed(members: sr.Table) -> sr.Columns:
    """The energy of each group of clusters, and its energy-weighted direction. The first is the seed."""
    energy, owners = members["energy"], members.owners
    total, seed_phi = members.sums(energy), members["phi"][members.offsets[owners]]
    share = energy / total[owners]
    turn = members.sums(share * sr.wrap(members["phi"] - seed_phi))
    phi = sr.wrap(members.sums(share * seed_phi) + turn)
    return {"rawEnergy": total, "eta": members.sums(share * members["eta"]), "phi": phi}
