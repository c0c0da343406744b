"""Tracks, followed to the calorimeter and paired with the neutral deposits there.

When the trigger loses a track, the particle's energy stays behind as a neutral deposit, displaced by the magnetic
field. A charged candidate can leave one too. A pixel track has no reliable charge, so it is followed both ways.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from scouting_sr.core.expressions import bend, wrap
from scouting_sr.core.interfaces.tables import OBJECTS, Table
from scouting_sr.core.kernels.operations import add_rows, nearest
from scouting_sr.core.kernels.packing import Packing
from scouting_sr.core.networks.layers import layers
from scouting_sr.core.objects.clouds import NEGATIVE, NEUTRAL, PHOTON, POSITIVE, TRACK
from scouting_sr.core.transforms.inputs import Linear, Log, Log1p
from scouting_sr.schemas.fields import Fields, field

CROSSINGS = "crossings"
CONSTANTS = ("field", "calo_radius", "calo_z")
"""What a layout must give: the field in T, and the radius and half-length of the calorimeter's face in cm."""
_SOFT = 1e-3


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
    which, deposit, limit = nearest(
        arrival, cloud, eta, phi, (kind == NEUTRAL) | (kind == PHOTON), packing, reach, most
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
        "lost": lost.float().index_select(0, track),
        "kind": kind.index_select(0, deposit),
        "member": particles.columns.get("member", kind).index_select(0, deposit),
        "bend": turn.index_select(0, which),
        "dEta": d_eta,
        "dPhi": d_phi * side.index_select(0, which),
        "distance": squared.sqrt(),
        "strength": ((limit - squared) / (limit + _SOFT)).clamp(min=0),
        "ends": torch.stack([track, deposit], 1) - packing.offsets.index_select(0, owners)[:, None],
    }
    counts = torch.zeros_like(packing.offsets).scatter_add(0, owners + 1, torch.ones_like(owners))
    return Table(columns, counts.cumsum(0).cpu(), OBJECTS)


class Messages(nn.Module):
    """Tells both ends of each crossing what a small network makes of it.

    A second round sees what the first has told each end, and so which tracks compete for a deposit.
    """

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.first = layers([inputs, channels, channels])
        self.first[-1] = nn.Identity()
        self.ends = nn.Linear(2 * channels, channels, bias=False)
        self.second = nn.Linear(channels, channels, bias=False)

    def forward(self, x: Tensor, table: Table, packing: Packing) -> Tensor:
        """It may change `x`, and returns it rectified."""
        rows = table["ends"] + packing.offsets.index_select(0, Packing.of(table).owners)[:, None]
        strength, message = table["strength"][:, None].to(x.dtype), self.first(table["features"])
        x = add_to_ends(x, rows, message * strength).relu()
        message = self.second((self.ends(x.index_select(0, rows.flatten()).view(-1, 2 * x.shape[1])) + message).relu_())
        return add_to_ends(x.clone(), rows, message * strength).relu_()


def add_to_ends(x: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    return add_rows(add_rows(x, rows[:, 0], values), rows[:, 1], values)
