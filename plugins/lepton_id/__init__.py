"""Muon and electron identification for a GPU trigger, with Lipschitz networks.

The inputs and the networks are those of "Real-time lepton identification at LHCb in Run 3 using Lipschitz neural
networks". `muons` and `electrons` compute each track's features, and `sr.Classification` learns from them.

This module declares two object types, `muon_id` and `electron_id`. In each task, `inputs` are the features that the
network sees and `hidden` the widths of its layers. The report compares the network with the simple `cut`, and tests it
against `miscalibrations`: groups of inputs that one wrong calibration would scale together.
"""

from pathlib import Path

import scouting_sr as sr
from scouting_sr.plugins.lepton_id.electrons import CrossedCellsLieOnTheTrack, ElectronFeatures, ElectronTrack
from scouting_sr.plugins.lepton_id.muons import MuonFeatures, MuonTrack
from scouting_sr.plugins.lepton_id.simulators import ElectronSimulator, MuonSimulator


class Truth(sr.Fields):
    """What a track really is."""

    pdgId: int = sr.field("", "The generated particle", dtype="int32", required=True)


BINS = {"p": (3.0, 10.0, 25.0, 100.0), "pt": (0.0, 0.5, 1.0, 10.0), "eta": (2.0, 3.0, 4.0, 5.0)}
"""The edges of the report's bins. Momenta are in GeV."""

MUON_ID = sr.ObjectType(
    name="muon_id",
    description="Muons among tracks, from their hits in the muon stations",
    fields=MuonTrack,
    build=MuonFeatures(),
    selection="isMuon",
    task=sr.Classification(
        labels=Truth,
        signal="abs(pdgId) == 13",
        backgrounds={"protons": "abs(pdgId) == 2212", "pions": "abs(pdgId) == 211", "kaons": "abs(pdgId) == 321"},
        # A pion or kaon that decays in flight leaves a true muon, so training uses only protons as background.
        train_against=("protons",),
        inputs=MuonFeatures.FEATURES,
        hidden=(10,) * 5,
        cut=sr.Cut(on="chi2corr", keep="below"),
        bins=BINS,
        miscalibrations={"squared residuals": ("chi2corr", "d2"), "slopes": ("dtxSciFi", "dtySciFi", "dtyVelo")},
    ),
    axes=tuple(BINS),
    simulator=MuonSimulator(),
)

ELECTRON_ID = MUON_ID.replace(
    name="electron_id",
    description="Electrons among tracks, from their cells in the calorimeter",
    fields=ElectronTrack,
    build=ElectronFeatures(),
    rules=(CrossedCellsLieOnTheTrack(),),
    selection="eOverP3x3 > 0.4 and eOverP < 2",
    task=sr.Classification(
        labels=Truth,
        signal="abs(pdgId) == 11",
        backgrounds={"hadrons": "abs(pdgId) == 211 or abs(pdgId) == 321 or abs(pdgId) == 2212"},
        inputs=ElectronFeatures.FEATURES,
        hidden=(12,) * 4,
        cut=sr.Cut(on="eOverP", keep="above"),
        bins=BINS,
        miscalibrations={
            "energy scale": ("eOverP", "eOverP3x3"),
            "second moments": ("sxx", "syy", "sxy"),
            "distance": ("d2",),
        },
    ),
    simulator=ElectronSimulator(),
)


@sr.hookimpl
def sr_object_types() -> list[sr.ObjectType]:
    """Return the two object types. The core calls this hook when it loads the plugins."""
    return [MUON_ID, ELECTRON_ID]


@sr.hookimpl
def sr_layouts() -> list[Path]:
    """Return the folder of the layout "lepton", the TOML file that says which branch holds each field."""
    return [Path(__file__).parent / "layouts"]
