"""Deciding which supercluster gets a cluster that several of them accept.

A window is the set of clusters around one seed, a cluster above a threshold in ET. Windows overlap, but a cluster may
belong to only one supercluster. So the window with the highest seed ET takes its clusters first, then the next, and so
on. CMS calls this the cascade. In every function here:

- `windows` has a row for each cluster of each window, with the seed first. The column `cluster` numbers the
  clusters, and `windows.owners` is each row's window.
- `rank` is each window's place in its event by falling seed ET, from 0.
- `n_clusters` is the total number of clusters.
"""

import numpy as np

import scouting_sr as sr


def resolve_overlaps(windows: sr.Table, rank: sr.Array, n_clusters: int) -> sr.Table:
    """Return the windows with only the clusters that each wins. A window whose seed was taken is left empty."""
    winner = _winning_windows(windows, rank, n_clusters)
    return windows.where(winner[windows["cluster"]] == windows.owners)


def propagate_flags(flagged: sr.Array, windows: sr.Table, rank: sr.Array, n_clusters: int) -> sr.Array:
    """Return for each window whether it is `flagged`, or may have won or lost a cluster because of one that is.

    A window is flagged if its inputs were faulty, so that its choice of clusters cannot be trusted. Here `windows` has
    all nearby clusters, and the column `accepted` says which of them the window chose. With correct inputs, a flagged
    window might have chosen any of them.
    """
    if not flagged.any():
        return flagged
    winner = _winning_windows(windows.where(windows["accepted"]), rank, n_clusters)
    taken_at_rank = np.where(winner >= 0, rank[winner], np.inf)
    seed_of_window = windows["cluster"][windows.offsets[:-1]]
    wanted = windows.where(windows["accepted"] | flagged[windows.owners])
    window_of_row = wanted.owners

    affected = flagged.copy()
    cluster_in_doubt = np.zeros(n_clusters, bool)
    for current_rank, rows in enumerate(_rows_by_rank(rank[window_of_row])):
        window = window_of_row[rows]
        cluster = wanted["cluster"][rows]
        seed = seed_of_window[window]
        affected[window[cluster_in_doubt[cluster]]] = True
        # A window without its seed chooses nothing, and a cluster that an earlier window has taken stays there.
        seed_is_free = taken_at_rank[seed] >= current_rank
        cluster_is_free = taken_at_rank[cluster] >= current_rank
        choice_in_doubt = cluster_in_doubt[seed] | (flagged[window] & seed_is_free)
        cluster_in_doubt[cluster[choice_in_doubt & cluster_is_free]] = True
    return affected


def _winning_windows(windows: sr.Table, rank: sr.Array, n_clusters: int) -> sr.Array:
    """Return for each cluster the window that gets it, or -1."""
    winner = np.full(n_clusters, -1)
    window = windows.owners
    cluster = windows["cluster"]
    seed = cluster[windows.offsets[window]]
    for rows in _rows_by_rank(rank[window]):
        free = rows[(winner[seed[rows]] < 0) & (winner[cluster[rows]] < 0)]
        winner[cluster[free]] = window[free]
    return winner


def _rows_by_rank(rank_of_row: sr.Array) -> list[sr.Array]:
    """Return the rows of rank 0, those of rank 1, and so on.

    Windows of equal rank are in different events and cannot compete, so they are all handled in one step.
    """
    order = np.argsort(rank_of_row, kind="stable")
    return np.split(order, np.cumsum(np.bincount(rank_of_row))[:-1])
