"""From an event's clusters to seeds, their neighbours, and superclusters that share no cluster."""

import itertools

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal import mustache

MOST_CLUSTERS = 5000
_REACH = 0.7
"""In eta and in phi. No window is larger."""
_PAIRS_AT_ONCE = 1 << 20


def ranked(events: sr.Events) -> sr.Table:
    """The valid clusters by falling ET. `index` is each one's row in its event, and `source` in the whole table."""
    clusters = events["clusters"]
    if (most := np.diff(clusters.offsets).max(initial=0)) > MOST_CLUSTERS:
        cause = f"One event has {most:,} clusters; the limit is {MOST_CLUSTERS:,}."
        raise sr.DataError(cause, "Check that the layout names the clusters' branches, and not the hits'.")
    valid = clusters.with_columns(index=clusters.positions, source=np.arange(clusters.size)).where(sr.usable(clusters))
    valid = valid.with_columns(et=valid["energy"] / np.cosh(valid["eta"]))
    return valid.sorted(-valid["et"], valid["eta"], valid["phi"])


def near_seeds(clusters: sr.Table, seeds: sr.Array) -> sr.Table:
    """For each of these rows of the ranked clusters: itself, then the softer ones nearby in its part of the detector.

    `cluster` is the row. `dEta` counts away from the middle of the detector.
    """
    counts = clusters.offsets[clusters.owners[seeds] + 1] - seeds
    eta, phi, part = (clusters[name] for name in ("eta", "phi", "iz"))
    cuts = np.searchsorted(np.cumsum(counts), np.arange(_PAIRS_AT_ONCE, counts.sum(), _PAIRS_AT_ONCE))
    parts = []
    for first, last in itertools.pairwise([0, *cuts, len(seeds)]):
        pairs = sr.Table({"seed": np.repeat(seeds[first:last], counts[first:last])}, sr.offsets_of(counts[first:last]))
        seed, other = pairs["seed"], pairs["seed"] + pairs.positions
        d_eta, d_phi = eta[other] - eta[seed], sr.wrap(phi[other] - phi[seed])
        close = (np.abs(d_eta) < _REACH) & (np.abs(d_phi) < _REACH) & (part[other] == part[seed])
        parts.append(pairs.with_columns(cluster=other, dEta=d_eta, dPhi=d_phi).where(close))
    near = sr.concatenate_tables(parts)
    seed_eta, rows = eta[near["seed"]], near["cluster"]
    return near.with_columns(
        dEta=np.where(seed_eta < 0, -near["dEta"], near["dEta"]),
        seedEta=seed_eta,
        isSeed=rows == near["seed"],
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


def mustaches(near: sr.Table, tuning: mustache.Tuning) -> sr.Table:
    return near.where(mustache.accepts(near, tuning))


def summed(members: sr.Table) -> sr.Columns:
    """The energy of each group of clusters, and its energy-weighted direction. The first is the seed."""
    energy, owners = members["energy"], members.owners
    total, seed_phi = members.sums(energy), members["phi"][members.offsets[owners]]
    share = energy / total[owners]
    turn = members.sums(share * sr.wrap(members["phi"] - seed_phi))
    phi = sr.wrap(members.sums(share * seed_phi) + turn)
    return {"rawEnergy": total, "eta": members.sums(share * members["eta"]), "phi": phi}
