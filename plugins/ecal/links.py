"""The links that say which hits belong to which cluster.

A link gives a fraction of one crystal hit's energy to one cluster. A row is invalid if a required field is missing or
out of range. Each table holds the rows of many events: `offsets[i]` is the first row of event i, and `owners` is each
row's event.
"""

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.faults import is_invalid


def valid_links(events: sr.Events) -> sr.Table:
    """Return the valid links to valid hits.

    The columns are `cluster` and `hit`, `fraction`, and the `energy` that the cluster gets from the hit. A file counts
    clusters and hits within each event, whereas here they are rows of the whole tables.
    """
    hits = events["hits"]
    links = events["links"].where(sr.usable(events["links"]))
    event = links.owners
    cluster = events["clusters"].offsets[event] + links["cluster"].astype(int)
    hit = hits.offsets[event] + links["hit"].astype(int)
    valid = sr.Table({"cluster": cluster, "hit": hit, "fraction": links["fraction"]}).where(sr.usable(hits)[hit])
    return valid.with_columns(energy=valid["fraction"] * hits["energy"][valid["hit"]])


def may_have_invalid_link(events: sr.Events) -> sr.Array:
    """Return for each cluster of the file whether one of its links, or the hit at the end of one, may be invalid."""
    clusters = events["clusters"]
    hits = events["hits"]
    links = events["links"]
    affected = np.zeros(clusters.size, bool)
    bad_link = is_invalid(links)
    bad_hit = is_invalid(hits)
    if not bad_link.any() and not bad_hit.any():
        return affected

    # A valid link also counts as bad if its hit is invalid.
    usable = sr.usable(links)
    linked_hit = hits.offsets[links.owners[usable]] + links["hit"][usable].astype(int)
    bad_link[usable] = bad_hit[linked_hit]

    # Mark the cluster that each bad link points to, if its index is a whole number within the event.
    event = links.owners[bad_link]
    index = links["cluster"][bad_link]
    clusters_in_event = np.diff(clusters.offsets)[event]
    names_a_cluster = (index >= 0) & (index < clusters_in_event) & (index == np.floor(index))
    affected[clusters.offsets[event[names_a_cluster]] + index[names_a_cluster].astype(int)] = True
    # A link that names no cluster could belong to any in its event.
    return np.asarray(affected | np.isin(clusters.owners, event[~names_a_cluster]))
