"""Fields that most object types have."""

from typing import Any

from scouting_sr.core.transforms.inputs import Linear, Log, Log1p, SinCos
from scouting_sr.schemas.fields import Fields, FieldSpec, angle, field


class Kinematics(Fields):
    """The three required fields. Derive a type's fields from this."""

    pt: float = field("GeV", "Transverse momentum", gt=0, le=14_000, usual=4000, input=Log(), required=True)
    eta: float = field("", "Pseudorapidity", ge=-10, le=10, input=Linear(), required=True, odd="eta")
    phi: float = angle(input=SinCos(), required=True)


ISOLATION_SHARE = FieldSpec(
    description="pt over the object's ECAL isolation",
    input=Linear(),
    formula="min(pt / (1 + max(object.ecalIso, 0)), 1)",
)
"""For a cloud's `extra`: how much of the isolation one particle can explain."""


def isolation(detector: str) -> Any:
    """Declare an isolation sum. Subtracting pile-up can make one negative."""
    return field("GeV", f"{detector} isolation", ge=-100, le=14_000, usual=300, input=Log1p())
