"""Fields that most object types have."""

from typing import Any

from scouting_sr.core.transforms.inputs import Linear, Log, Log1p, SinCos
from scouting_sr.schemas.fields import Fields, angle, field


class Kinematics(Fields):
    """The three required fields. Derive a type's fields from this."""

    pt: float = field("GeV", "Transverse momentum", gt=0, le=14_000, usual=4000, input=Log(), required=True)
    eta: float = field("", "Pseudorapidity", ge=-10, le=10, input=Linear(), required=True)
    phi: float = angle(input=SinCos(), required=True)


def isolation(detector: str) -> Any:
    """Declare an isolation sum. Subtracting pile-up can make one negative."""
    return field("GeV", f"{detector} isolation", ge=-100, le=14_000, usual=300, input=Log1p())
