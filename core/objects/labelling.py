"""Makes labelled training batches from events in memory, without writing a dataset.

It is for a plugin that simulates its own training events on the fly, as the ECAL plugin does for pre-training. A table
is one collection of the events, such as the clusters, and its offsets say which rows belong to which event.
"""

from collections.abc import Mapping

import numpy as np

from scouting_sr.core.interfaces.parts import Builder
from scouting_sr.core.interfaces.tables import BUILT, OBJECTS, Array, Batch, Table, usable
from scouting_sr.core.interfaces.task import Task
from scouting_sr.core.objects.selection import batch_of_objects, with_event_columns, with_tables_of


def labelled_batch(task: Task, builder: Builder, events: Mapping[str, Table]) -> Batch:
    """Build the objects of events in memory, and return those that the task pairs, with their labels.

    These are the steps of `sr prepare`, without files, a selection, computed features or nearby particles. The
    result is what `sr.Synthetic.make` must return.

    Args:
        task: pairs and labels the objects.
        builder: makes the objects out of the events, with the tables that belong to them, such as their hits.
        events: the online and true tables by name, each with offsets into the events, and "event" with one row per
            event. In a table with no `flags` column, every row is taken to be valid.

    Returns:
        A batch of float32 columns. Each object has its event's inputs, such as `rho`, and a weight of 1.
    """
    flagged = {name: _with_flags(table) for name, table in events.items()}
    built = with_tables_of(builder, flagged)
    rows = with_event_columns(built[BUILT + OBJECTS], built["event"])
    objects = rows.where(usable(rows))
    partners = task.pair(objects, flagged, None)
    is_paired = partners >= 0
    batch = batch_of_objects(builder, objects.where(is_paired), built)
    labels = task.label(batch, partners[is_paired], flagged)
    labelled = Batch(batch.inputs, labels, {"weight": np.ones(len(batch))})
    return labelled.mapped(_as_float32, np.asarray)


def _with_flags(table: Table) -> Table:
    if "flags" in table:
        return table
    return table.with_columns(flags=np.zeros(table.size, np.uint8))


def _as_float32(column: Array) -> Array:
    return column.astype(np.float32)
