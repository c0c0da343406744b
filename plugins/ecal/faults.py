"""Flags for the objects that an invalid cluster may have changed.

A cluster is invalid if a required field is missing or out of range. It is left out of the superclustering, so the
superclusters near it may be wrong. Those get the bit BAD_PARTICLES in their `flags` column. A seed is a cluster above a
threshold in ET. Its window is the region in which it collects other clusters.

An `sr.Table` holds flat columns whose rows are grouped, for example clusters by event. `owners` is each row's group,
`positions` its place within the group, and `sums` adds up over each group.
"""

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.clusters import MAX_DISTANCE
from scouting_sr.plugins.ecal.fields import RECO_TABLES


def is_invalid(table: sr.Table) -> sr.Array:
    """Return which rows have an invalid required field. Rows that fail the file's selection do not count."""
    relevant_flags = table["flags"] & (sr.Flag.INVALID | sr.Flag.NOT_SELECTED).value
    return np.asarray(relevant_flags == sr.Flag.INVALID.value)


def flag_where(condition: sr.Array, flag: sr.Flag) -> sr.Array:
    """Return a column of flags that has this flag where the condition holds, and 0 elsewhere."""
    return np.where(condition, np.uint8(flag), np.uint8(0))


def may_have_wrong_clusters(objects: sr.Table) -> sr.Array:
    """Return which objects have the flag BAD_PARTICLES, or INVALID because the network failed on them."""
    return np.asarray(objects["flags"] & (sr.Flag.BAD_PARTICLES | sr.Flag.INVALID).value != 0)


def near_invalid_cluster(clusters: sr.Table, events: sr.Events) -> sr.Array:
    """Return for each of the sorted clusters whether it could share a supercluster with an invalid one.

    The invalid cluster's energy is not trusted, so it may be the seed of any cluster within the largest window, or
    a member of that cluster's window. If its direction is invalid too, it may be anywhere in the event.
    """
    is_near = np.zeros(clusters.size, bool)
    invalid = events["clusters"].where(is_invalid(events["clusters"]))
    if not invalid.size:
        return is_near
    fields = RECO_TABLES["clusters"]
    has_direction = fields["eta"].accepts(invalid["eta"]) & fields["phi"].accepts(invalid["phi"])
    whole_event_affected = invalid.sums(~has_direction) > 0
    is_near |= whole_event_affected[clusters.owners]

    # To bound the memory, each pass compares only one invalid cluster of each event with that event's clusters.
    located = invalid.where(has_direction)
    rows_by_event = sr.Table({"row": np.arange(clusters.size)}, clusters.offsets)
    for position in range(np.diff(located.offsets).max()):
        one_per_event = located.where(located.positions == position)
        pairs = rows_by_event.of_parents(one_per_event.owners)
        rows = pairs["row"]
        d_eta = clusters["eta"][rows] - one_per_event["eta"][pairs.owners]
        d_phi = sr.wrap(clusters["phi"][rows] - one_per_event["phi"][pairs.owners])
        is_near[rows] |= (np.abs(d_eta) < MAX_DISTANCE) & (np.abs(d_phi) < MAX_DISTANCE)
    return is_near


def append_invalid_clusters(objects: sr.Table, events: sr.Events) -> sr.Table:
    """Append to each event's objects a row for each invalid cluster, which might have been a seed.

    Such a row has the cluster's `seedIdx`, the flag INVALID and no values. Without it, an event whose only cluster
    is invalid would look like an empty one.
    """
    clusters = events["clusters"]
    invalid = is_invalid(clusters)
    if not invalid.any():
        return objects
    count = np.count_nonzero(invalid)
    new_rows: sr.Columns = dict.fromkeys(objects.columns, np.full(count, np.nan, np.float32))
    new_rows["seedIdx"] = clusters.positions[invalid]
    new_rows["corrected"] = np.zeros(count, bool)
    new_rows["flags"] = np.full(count, sr.Flag.INVALID, np.uint8)
    event = np.concatenate([objects.owners, clusters.owners[invalid]])
    n_events = len(clusters.offsets) - 1
    return sr.Table.grouped(sr.concatenate([objects.columns, new_rows]), event, n_events)
