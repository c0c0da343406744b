"""Tracks, followed to the calorimeter and paired with the neutral deposits there.

When the trigger loses a track, the particle's energy stays behind as a neutral deposit, displaced by the magnetic
field. A charged candidate can leave one too. A pixel track has no reliable charge, so it is followed both ways.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from scouting_sr.core.expressions import bend, wrap
from scouting_sr.core.interfaces.tables import OBJECTS, Table
from scouting_sr.core.nn._kernels.operations import add_rows, add_to_endpoints, nearest, take_rows
from scouting_sr.core.nn._kernels.packing import Packing
from scouting_sr.core.nn.layers import Layer
from scouting_sr.core.objects.clouds import NEGATIVE, NEUTRAL, PHOTON, POSITIVE, TRACK
from scouting_sr.core.transforms.inputs import Linear, Log, Log1p
from scouting_sr.schemas.fields import Fields, field

CROSSINGS = "crossings"
CONSTANTS = ("field", "calo_radius", "calo_z")
"""What a layout must give: the field in T, and the radius and half-length of the calorimeter's face in cm."""
_SOFT = 1e-3
_KNOWN = 0.25
"""A candidate's momentum is well measured, so it gets this share of the reach."""


class Crossing(Fields):
    trackPt: float = field("GeV", input=Log())
    depositPt: float = field("GeV", input=Log())
    trackEta: float = field("", input=Linear(), odd="eta")
    trackDz: float = field("cm", "Its size", input=Log1p(scale=0.02))
    lost: float = field("", "1 for an unpromoted track, 0 for a candidate", input=Linear())
    kind: float = field("", "Of the deposit", input=Linear())
    member: float = field("", "Of the deposit", input=Linear())
    bend: float = field("rad", input=Linear())
    dEta: float = field("", "From the track to the deposit", input=Linear(), odd="eta")
    dPhi: float = field("rad", "The same, counted in the direction of the bend", input=Linear())
    absDEta: float = field("", input=Linear(), formula="abs(dEta)")
    absDPhi: float = field("rad", input=Linear(), formula="abs(dPhi)")
    distance: float = field("", input=Log1p(scale=0.03))
    ratio: float = field("", input=Log(floor=1e-4), formula="trackPt / depositPt")


def crossings(particles: Table, packing: Packing, constants: Mapping[str, float], reach: float, most: int) -> Table:
    """One row for each track, direction of bend and deposit near its end, with offsets into the objects.

    A track gets its `most` nearest deposits within `reach`. `strength` falls to zero where it would gain or lose
    one, so that no output jumps. `ends` holds the two rows, counted within their cloud.
    """
    pt, eta, phi, kind = (particles[name] for name in ("pt", "eta", "phi", "kind"))
    lost = kind == TRACK
    tracks, negative = torch.stack([lost | (kind == POSITIVE), lost | (kind == NEGATIVE)], 1).nonzero().unbind(1)
    track_pt, track_eta, track_phi, cloud = (x.index_select(0, tracks) for x in (pt, eta, phi, packing.owners))
    turn, side = bend(torch, track_pt, track_eta, *(constants[name] for name in CONSTANTS)), 2 * negative - 1
    arrival = torch.stack([track_eta, track_phi + side * turn], 1)
    is_lost = lost.float().index_select(0, tracks)
    reaches = reach * (_KNOWN + (1 - _KNOWN) * is_lost)
    which, deposit, limit = nearest(
        arrival, cloud, eta, phi, (kind == NEUTRAL) | (kind == PHOTON), packing, reaches, most
    )

    track, owners, arrival = (x.index_select(0, which) for x in (tracks, cloud, arrival))
    d_eta, d_phi = (
        eta.index_select(0, deposit) - arrival[:, 0],
        wrap(phi.index_select(0, deposit) - arrival[:, 1], torch),
    )
    squared = d_eta * d_eta + d_phi * d_phi
    columns = {
        "trackPt": track_pt.index_select(0, which),
        "depositPt": pt.index_select(0, deposit),
        "trackEta": arrival[:, 0],
        "trackDz": particles["dz"].index_select(0, track).abs(),
        "lost": is_lost.index_select(0, which),
        "kind": kind.index_select(0, deposit),
        "member": particles.columns.get("member", kind).index_select(0, deposit),
        "bend": turn.index_select(0, which),
        "dEta": d_eta,
        "dPhi": d_phi * side.index_select(0, which),
        "distance": squared.sqrt(),
        "strength": ((limit - squared) / (limit + _SOFT)).clamp(min=0),
        "ends": (torch.stack([track, deposit], 1) - packing.offsets.index_select(0, owners)[:, None]).short(),
    }
    counts = torch.zeros_like(packing.offsets).scatter_add(0, owners + 1, torch.ones_like(owners))
    return Table(columns, counts.cumsum(0).cpu(), OBJECTS)


class Messages(nn.Module):
    """Tells both ends of each crossing what a small network makes of it.

    A track shares its attention among its crossings, since it can have left only one deposit. A second round sees
    what the first has told each end, and so which tracks compete for a deposit.
    """

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.hidden, self.first = Layer(inputs, channels, "relu"), Layer(channels, channels)
        self.attention = nn.Linear(channels, 1)
        self.ends, self.second = (
            Layer(2 * channels, channels, "relu", bias=False),
            Layer(channels, channels, bias=False),
        )

    def forward(self, x: Tensor, table: Table, packing: Packing) -> Tensor:
        """`x` with the messages, rectified."""
        ends = table["ends"] + packing.offsets.index_select(0, Packing.of(table).owners)[:, None]
        message, tracks = self.first(self.hidden(table["features"])), ends[:, 0].contiguous()
        claim = self.attention(message).float().clamp(max=10).exp() * table["strength"][:, None]
        strength = (2 * claim / (1 + take_rows(add_rows(x.shape[0], tracks, claim), tracks))).flatten()
        x = add_to_endpoints(x, ends, message, strength)
        both = take_rows(x, ends.flatten()).reshape(-1, 2 * x.shape[1])
        return add_to_endpoints(x, ends, self.second(self.ends(both, message)), strength)
