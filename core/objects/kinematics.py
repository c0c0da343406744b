"""Declarations of the quantities, or fields, that most object types have: pt, eta, phi and isolation sums.

Plugins build their own fields from these. In each declaration `gt`, `ge` and `le` give the valid range, and `input` the
transform for the network. Many values above `usual` suggest a wrong unit, and `odd` names the reflection under which
the value changes sign.
"""

from typing import Any

from scouting_sr.core.transforms.inputs import Linear, Log, Log1p, SinCos
from scouting_sr.schemas.fields import Fields, FieldSpec, angle, field


class Kinematics(Fields):
    """The fields pt in GeV, eta and phi, all required. Derive the fields of an object type from this.

    Example:
        >>> import scouting_sr as sr
        >>> class Fields(sr.Kinematics):
        ...     trackIso: float = sr.isolation("Track")
        >>> list(Fields.specs())
        ['pt', 'eta', 'phi', 'trackIso']
    """

    pt: float = field("GeV", "Transverse momentum", gt=0, le=14_000, usual=4000, input=Log(), required=True)
    eta: float = field("", "Pseudorapidity", ge=-10, le=10, input=Linear(), required=True, odd="eta")
    phi: float = angle(input=SinCos(), required=True)


ISOLATION_SHARE = FieldSpec(
    description="pt over the object's ECAL isolation",
    input=Linear(),
    formula="min(pt / (1 + max(object.ecalIso, 0)), 1)",
)
"""A per-particle input for `Cone(extra=...)`: the share of the object's `ecalIso` that the particle can explain."""


def isolation(detector: str) -> Any:
    """Declare a field that holds an isolation sum in GeV. It may be negative, as after subtracting pile-up.

    Args:
        detector: the start of its description, such as "ECAL".
    """
    return field("GeV", f"{detector} isolation", ge=-100, le=14_000, usual=300, input=Log1p())
