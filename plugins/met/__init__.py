"""Missing transverse momentum, corrected with the help of jets, leptons and photons that were corrected first.

The models of those other objects are the first stage. The network corrects px and py, since the magnitude and the
direction are ill behaved near zero.

This module declares the object type `met`: its input fields, and the task of correcting the trigger's (online) values
towards the offline ones. Each of the task's `targets` names a corrected field and how its online-offline difference is
measured. The `cloud` is the list of corrected objects that the network sees beside the fields. The report gives the
loss in each of the `regions`.

In a field, `gt`, `ge` and `le` give the valid range, and `input` says how the network sees it. Nine values in ten lie
below `usual`, so many larger ones suggest a wrong unit.
"""

from pathlib import Path

import scouting_sr as sr
from scouting_sr.plugins.met.simulator import MetSimulator

LAYOUTS = Path(__file__).parent / "layouts"

FIRST_STAGE = ("jet", "electron", "photon", "muon", "tau")
"""The object types whose corrections the missing momentum can build on."""

CANDIDATE_GROUPS = {"charged": "kind < 2", "neutral": "kind == 2", "photons": "kind == 3"}
"""Groups of particle-flow candidates, each of which is mismeasured in its own way.

A candidate's `kind` is 0 or 1 if it is charged, 2 for a neutral hadron and 3 for a photon.
"""


class Met(sr.Fields):
    """The missing transverse momentum, in polar and in Cartesian form, and the event's total activity."""

    pt: float = sr.field(
        "GeV", "Missing transverse momentum", ge=0, le=14_000, usual=4000, input=sr.Log1p(), required=True
    )
    phi: float = sr.angle(required=True)
    px: float = sr.field("GeV", "Its x component", input=sr.Linear(), formula="pt * cos(phi)")
    py: float = sr.field("GeV", "Its y component", input=sr.Linear(), formula="pt * sin(phi)")
    sumEt: float = sr.field("GeV", "Scalar sum of transverse momenta", ge=0, le=1e5, usual=14_000, input=sr.Log1p())


def momentum_sums() -> dict[str, sr.Feature]:
    """Return more inputs for the network, each a sum of px or py over the event.

    The sums run over each group of candidates, over the lost tracks (those of which the trigger made no candidate), and
    over the changes that the first stage made to each type of object.
    """
    features: dict[str, sr.Feature] = {}
    for component, cos_or_sin in (("Px", "cos"), ("Py", "sin")):
        direction = f"{cos_or_sin}(phi)"
        for group, condition in CANDIDATE_GROUPS.items():
            features[group + component] = sr.ParticleSum(value=f"pt * {direction} * ({condition})")
        # A pixel track's momentum means little above a few tens of GeV.
        features[f"lostTracks{component}"] = sr.ParticleSum(value=f"min(pt, 30) * {direction}", lost=True)
        features[f"softLostTracks{component}"] = sr.ParticleSum(value=f"min(pt, 3) * {direction}", lost=True)
        correction = f"pt * {direction} - online.pt * {cos_or_sin}(online.phi)"
        for object_type in FIRST_STAGE:
            features[f"{object_type}Change{component}"] = sr.CorrectedSum(of=object_type, value=correction)
    return features


MET = sr.ObjectType(
    name="met",
    collection="SRMET",
    description="Missing transverse momentum, from the corrected objects of earlier models",
    fields=Met,
    one_per_event=True,
    needs=FIRST_STAGE,
    features=momentum_sums(),
    cloud=sr.CorrectedObjects(types=FIRST_STAGE),
    task=sr.Residuals(
        match=sr.SameEvent(),
        targets={"px": sr.Difference(), "py": sr.Difference()},
        derived={"pt": "hypot(px, py)", "phi": "atan2(py, px)"},
        together=(("px", "py"),),
        # The report shows no momentum response for this type.
        scale=None,
    ),
    regions={"low": "pt < 50", "high": "pt >= 50"},
    axes=("pt", "sumEt", "nVertices", "rho"),
    layouts=LAYOUTS,
    simulator=MetSimulator(),
)


@sr.hookimpl
def sr_object_types() -> list[sr.ObjectType]:
    """Return the object type. The core calls this hook when it loads the plugins."""
    return [MET]


@sr.hookimpl
def sr_layouts() -> list[Path]:
    """Return the folder of this type's layouts, the TOML files that say which branch holds each field."""
    return [LAYOUTS]
