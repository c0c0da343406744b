"""Busy events for two-stage runs. They differ from each other, since a second stage drops the test events whose
content its first stage was trained on."""

import awkward as ak
import numpy as np

from support.dense import dense_sample, repeated, write_parts
from support.files import IDS, only, without

_NEEDED = (*IDS, "timestamp", "HLT_*", "*MET_*", "HLTCand_*", "HLTPixelTrack_*", "*Jet_*", "HLTJetCand_*")
_PART_EVENTS = 1500


def busy_sample(folder, jets=1, events=100):
    """Simulate events with two jets each. With `jets` above 1, each jet also comes turned about the beam."""
    sample = only(dense_sample(folder, ("jet", "met"), events), *_NEEDED)
    if jets == 1:
        return sample
    sample = without(sample, "HLTJetCand_*")  # The clouds are then cones, which pile-up fills in any direction.
    for name, values in only(sample, "*Jet_*").items():
        copies = [values] * jets
        if name.endswith("_phi"):
            copies = [(values + np.pi * turn / jets + np.pi) % (2 * np.pi) - np.pi for turn in range(jets)]
        sample[name] = ak.values_astype(ak.concatenate(copies, axis=1), ak.to_numpy(ak.flatten(values)).dtype)
    return sample


def write_distinct(path, container, sample, events):
    """Write the sample again and again, each time with slightly other online momenta."""

    def part(start):
        branches = repeated(sample, start, min(start + _PART_EVENTS, events))
        repetition = (ak.to_numpy(branches["event"]) - 1) // len(sample["event"])
        factor = (1 + 1e-5 * repetition).astype(np.float32)
        return branches | {name: branches[name] * factor for name in ("HLTJet_pt", "HLTMET_pt")}

    return write_parts(path, container, map(part, range(0, events, _PART_EVENTS)))
