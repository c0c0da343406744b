"""What a training sample's spectrum does to other data, with and without the flattening weights."""

import itertools

import numpy as np
from benchmarks.timing import table

from support import spectra


def main(options):
    folder = options.scratch
    rows = [
        ["Type, trigger, training sample", "weights", "bump in mass", "bump in pt", "injected peak", "hardest tenth"]
    ]
    for name, trigger, cloud in [
        *itertools.product(("jet", "electron"), ("usual",), (False, True)),
        ("jet", "poor", False),
    ]:
        position, spoilt = spectra.SETTINGS[name][1], spectra.blurred if trigger == "poor" else lambda events: events
        smooth = spoilt(spectra.sample(folder, name, 40_000, 1))
        peak = spoilt(spectra.sample(folder, name, 8000, 2, resonance=1.5 * position))
        samples = {"a resonance": spoilt(spectra.with_resonance(folder, name))}
        if trigger == "poor":
            samples["a steep spectrum"] = spoilt(spectra.sample(folder, name, 20_000, 5, slope=3))
            samples["a turn-on"] = spectra.turned_on(spoilt(spectra.sample(folder, name, 30_000, 6)), "HLTJet_pt", 170)
        for (kind, events), weights in itertools.product(samples.items(), ("flat", "natural")):
            model = spectra.trained(folder, name, events, cloud, spectrum=weights)
            found, (ours, theirs) = spectra.measured(model, smooth), spectra.measured(model, peak)["mass"]
            corrected, offline = found["pt"]
            figures = (
                spectra.bump(*found["mass"], position, 0.2),
                spectra.bump(corrected, offline, 185 if name == "jet" else 18, 0.2),
                np.median(ours) / np.median(theirs) - 1,
                np.median((corrected / offline)[offline > np.quantile(offline, 0.9)]) - 1,
            )
            rows.append(
                [f"{name}{' with its cloud' * cloud}, {trigger}, {kind}", weights, *(f"{x:+.1%}" for x in figures)]
            )
    table("Changes to a smooth toy spectrum, and the shift of a peak that training did not see", rows)
