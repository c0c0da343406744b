"""What an invalid cluster, hit or link may have changed, so that every such object is flagged."""

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.clusters import REACH, cascade
from scouting_sr.plugins.ecal.fields import READ


def invalid(table: sr.Table) -> sr.Array:
    """Which rows have an invalid required field. A row that the layout leaves out on purpose is no fault."""
    return np.asarray(table["flags"] & (sr.Flag.INVALID | sr.Flag.NOT_SELECTED).value == sr.Flag.INVALID.value)


def as_flag(affected: sr.Array) -> sr.Array:
    """BAD_PARTICLES for the affected objects, and 0 for the others."""
    return np.asarray(affected * np.uint8(sr.Flag.BAD_PARTICLES))


def is_flagged(table: sr.Table) -> sr.Array:
    """Which objects may have the wrong clusters: those with BAD_PARTICLES, and those that the network failed on."""
    return np.asarray(table["flags"] & (sr.Flag.BAD_PARTICLES | sr.Flag.INVALID).value != 0)


def near_invalid_clusters(ranked: sr.Table, events: sr.Events) -> sr.Array:
    """For each ranked cluster, whether it could share a supercluster with an invalid one.

    The invalid cluster's energy is not trusted, so it may be the seed of any cluster within the largest window, or
    a member of that cluster's window. If its direction is invalid too, it may be anywhere in the event.
    """
    near = np.zeros(ranked.size, bool)
    lost = events["clusters"].where(invalid(events["clusters"]))
    if not lost.size:
        return near
    fields = READ["clusters"]
    has_direction = fields["eta"].accepts(lost["eta"]) & fields["phi"].accepts(lost["phi"])
    near |= (lost.sums(~has_direction) > 0)[ranked.owners]

    # Taking one invalid cluster of each event at a time keeps the number of pairs down to that of the clusters.
    placed = lost.where(has_direction)
    numbered = sr.Table({"row": np.arange(ranked.size)}, ranked.offsets)
    for position in range(np.diff(placed.offsets).max()):
        one = placed.where(placed.positions == position)
        pairs = numbered.of_parents(one.owners)
        rows, partner = pairs["row"], pairs.owners
        d_eta = ranked["eta"][rows] - one["eta"][partner]
        d_phi = sr.wrap(ranked["phi"][rows] - one["phi"][partner])
        near[rows] |= (np.abs(d_eta) < REACH) & (np.abs(d_phi) < REACH)
    return near


def with_invalid_links(events: sr.Events) -> sr.Array:
    """For each cluster of the file, whether one of its links, or the hit at the end of one, may be invalid.

    A link whose own cluster is unknown could be that of any cluster in the event.
    """
    clusters, hits, links = events["clusters"], events["hits"], events["links"]
    affected = np.zeros(clusters.size, bool)
    broken, invalid_hits = invalid(links), invalid(hits)
    if not broken.any() and not invalid_hits.any():
        return affected
    event, sound = links.owners, sr.usable(links)
    broken[sound] = invalid_hits[hits.offsets[event[sound]] + links["hit"][sound].astype(int)]

    event, index = event[broken], links["cluster"][broken]
    known = (index >= 0) & (index < np.diff(clusters.offsets)[event]) & (index == np.floor(index))
    affected[clusters.offsets[event[known]] + index[known].astype(int)] = True
    return np.asarray(affected | np.isin(clusters.owners, event[~known]))


def through_cascade(flagged: sr.Array, candidates: sr.Table, turn: sr.Array, clusters: int) -> sr.Array:
    """Which windows are flagged, or compete for a cluster with a harder one whose choice is in doubt.

    `candidates` has each window's `cluster`s, its seed first, and whether it has `accepted` them. A flagged window
    could have chosen any of them. `turn` and `clusters` are those of `clusters.cascade`.
    """
    if not flagged.any():
        return flagged
    winner = cascade(candidates.where(candidates["accepted"]), turn, clusters)
    turn_taken = np.where(winner >= 0, turn[winner], np.inf)
    wanted = candidates.where(candidates["accepted"] | flagged[candidates.owners])
    owners, seeds = wanted.owners, candidates["cluster"][candidates.offsets[:-1]]
    affected, in_doubt = flagged.copy(), np.zeros(clusters, bool)
    order = np.argsort(turn[owners], kind="stable")
    for now, rows in enumerate(np.split(order, np.cumsum(np.bincount(turn[owners]))[:-1])):
        window, cluster = owners[rows], wanted["cluster"][rows]
        seed = seeds[window]
        affected[window[in_doubt[cluster]]] = True
        # What a harder window has taken beyond doubt stays its own, and a window without its seed chooses nothing.
        choice_in_doubt = in_doubt[seed] | (flagged[window] & (turn_taken[seed] >= now))
        in_doubt[cluster[choice_in_doubt & (turn_taken[cluster] >= now)]] = True
    return affected


def with_invalid_clusters(objects: sr.Table, events: sr.Events) -> sr.Table:
    """Append to each event's objects a row for each invalid cluster, which might have been a seed.

    Such a row has the cluster's `seedIdx`, the flag INVALID and no values. Without it, an event whose only cluster
    is invalid would look like an empty one.
    """
    clusters = events["clusters"]
    lost = invalid(clusters)
    if not lost.any():
        return objects
    count = np.count_nonzero(lost)
    rows: sr.Columns = dict.fromkeys(objects.columns, np.full(count, np.nan, np.float32))
    rows["seedIdx"] = clusters.positions[lost]
    rows["corrected"] = np.zeros(count, bool)
    rows["flags"] = np.full(count, sr.Flag.INVALID, np.uint8)
    owners = np.concatenate([objects.owners, clusters.owners[lost]])
    return sr.Table.grouped(sr.concatenate([objects.columns, rows]), owners, len(clusters.offsets) - 1)
