"""A task that is no residual regression, to try the core's seams with.

Objects are built from candidates: one per event. Two linear phases learn how many offline jets the event has.
"""

from pathlib import Path

import numpy as np
import torch
import xarray as xr

import scouting_sr as sr


class Activity(sr.Fields):
    total: float = sr.field("GeV", ge=0, required=True)


class WholeEvent(sr.Part):
    def tables(self):
        return {"candidates": sr.Kinematics.specs()}

    def needs(self, given):
        return []

    def schemas(self):
        return {}

    def build(self, events):
        candidates, size = events["candidates"], events["event"].size
        return {"objects": sr.Table({"total": candidates.sums(candidates["pt"]).astype("f4")}, np.arange(size + 1))}


class Rounded(sr.Part):
    def columns(self):
        return {"objects": {"count": sr.FieldSpec(dtype="int32")}}

    def finalise(self, outputs, scored, events):
        return {"objects": outputs.with_columns(count=np.round(outputs["count"]))}


class Counter(torch.nn.Module):
    inputs, outputs = {"objects": ["total"]}, ("count",)

    def __init__(self):
        super().__init__()
        self.offset, self.slope = torch.nn.Parameter(torch.zeros(1)), torch.nn.Parameter(torch.zeros(1))

    module = property(lambda self: self)

    def forward(self, tables):
        count = self.offset + self.slope * torch.log1p(tables["objects"]["total"])
        return {"count": count, "flags": torch.zeros_like(count, dtype=torch.int32)}

    def encode(self, batch):
        return batch

    def phases(self):
        def objective(batch):
            errors = self(batch.inputs)["count"] - batch.labels["objects"]["count"]
            return errors.square().sum(), batch.meta["weight"].sum()

        busy = sr.Phase("slope", [self.slope], objective, rows=lambda batch: batch.labels["objects"]["count"] > 0)
        return [sr.Phase("offset", [self.offset], objective), busy]

    def calibrate(self, samples):
        pass

    def disagreement(self, ours, theirs):
        return np.abs(ours["count"] - theirs["count"])

    def state(self):
        return {}

    def notes(self):
        return []


class Counting(sr.Part):
    def check(self, fields):
        pass

    def truth(self, fields):
        return {"offline": sr.Kinematics.specs()}

    def truth_read(self, fields):
        return ("pt", "eta", "phi")

    def supported(self, online, truth):
        return {"count": True}

    def pair(self, objects, events, radius):
        return objects.owners

    def label(self, batch, partners, events):
        return {"objects": {"count": np.diff(events["offline"].offsets)[partners].astype("f4")}}

    def fit(self, setup, train):
        return Counter()

    def restore(self, setup, state):
        return Counter()

    def assess(self, setup, state, evidence):
        scored = evidence.scored
        errors = np.concatenate([b.inputs["outputs"]["count"] - b.labels["objects"]["count"] for b in scored["test"]])
        summary = sr.Section("Counts", table=[["Bias"], [f"{errors.mean():.2f}"]])
        return sr.Assessment(
            {"loss": {"test": float(np.mean(errors**2))}},
            xr.Dataset({"error": ("object", errors)}),
            "Counted.",
            summary,
            [],
        )


ACTIVITY = sr.ObjectType(
    name="activity", fields=Activity, build=WholeEvent(), finalise=Rounded(), task=Counting(), one_per_event=True
)


def write_layout(path):
    Path(path).write_text('extends = "replay"\n[activity.offline]\npt = "Jet_pt"\neta = "Jet_eta"\nphi = "Jet_phi"')
    return path
