"""What a model makes of events before its network runs."""

import awkward as ak

from scouting_sr.core.io.sources import ArraySource
from scouting_sr.core.model.bound import ModelBinder


def gathered(model, events):
    binder = ModelBinder(ArraySource(ak.Array(events)))
    return binder.bind(model).gathered(next(binder.source.chunks(binder.branches, 10**6)))
