"""What a model makes of events before its network runs."""

import awkward as ak

from scouting_sr.core.io.sources import ArraySource
from scouting_sr.core.model.bound import ChunkResults, ModelBinder


def gathered(model, events):
    """Return the model's `NetworkInputs` for events that are given as a dict of branches."""
    binder = ModelBinder(ArraySource(ak.Array(events)))
    bound = binder.bind(model)
    chunk = next(binder.source.chunks(binder.branches, 10**6))
    return bound.network_inputs(ChunkResults(chunk))
