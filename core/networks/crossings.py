"""Lost tracks, followed to the calorimeter and paired with the neutral deposits there.

When the trigger loses a track, the particle's energy stays behind as a neutral deposit, displaced by the magnetic
field. A pixel track has no reliable charge, so it is followed both ways.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from scouting_sr.core.expressions import bend, wrap
from scouting_sr.core.interfaces.tables import OBJECTS, Table
from scouting_sr.core.kernels.operations import add_rows
from scouting_sr.core.kernels.packing import Packing
from scouting_sr.core.networks.layers import layers
from scouting_sr.core.objects.clouds import NEUTRAL, PHOTON, TRACK
from scouting_sr.core.transforms.inputs import Linear, Log, Log1p
from scouting_sr.schemas.fields import Fields, field

CROSSINGS = "crossings"
CONSTANTS = ("field", "calo_radius", "calo_z")
"""What a layout must give: the field in T, and the radius and half-length of the calorimeter's face in cm."""


class Crossing(Fields):
    trackPt: float = field("GeV", input=Log())
    depositPt: float = field("GeV", input=Log())
    trackEta: float = field("", input=Linear(), odd="eta")
    trackDz: float = field("cm", "Its size", input=Log1p(scale=0.02))
    kind: float = field("", "Of the deposit", input=Linear())
    member: float = field("", "Of the deposit", input=Linear())
    bend: float = field("rad", input=Linear())
    dEta: float = field("", "From the track to the deposit", input=Linear(), odd="eta")
    dPhi: float = field("rad", "The same, counted in the direction of the bend", input=Linear())
    absDEta: float = field("", input=Linear(), formula="abs(dEta)")
    absDPhi: float = field("rad", input=Linear(), formula="abs(dPhi)")
    distance: float = field("", input=Log1p(scale=0.03))
    ratio: float = field("", input=Log(floor=1e-4), formula="trackPt / depositPt")


def crossings(particles: Table, packing: Packing, constants: Mapping[str, float], reach: float) -> Table:
    """One row for each track, direction of bend and deposit within `reach`, with offsets into the objects.

    `ends` holds the two rows within their cloud. `strength` falls to zero at the reach, so that no output jumps.
    """
    pt, eta, phi, kind = (particles[name] for name in ("pt", "eta", "phi", "kind"))
    tracks = (kind == TRACK).nonzero()[:, 0]
    cloud = packing.owners[tracks]
    turn = bend(torch, pt[tracks], eta[tracks], *(constants[name] for name in CONSTANTS))

    # Each track against each deposit of its cloud.
    is_deposit = (kind == NEUTRAL) | (kind == PHOTON)
    deposits, before = is_deposit.nonzero()[:, 0], nn.functional.pad(is_deposit.cumsum(0), (1, 0))[packing.offsets]
    tries = Packing.of_counts((before[1:] - before[:-1])[cloud])
    which = tries.owners
    deposit = deposits[(before[cloud] - tries.offsets[:-1])[which] + torch.arange(tries.rows, device=pt.device)]
    d_eta, d_phi = eta[deposit] - eta[tracks][which], wrap(phi[deposit] - phi[tracks][which], torch)
    along = torch.stack([d_phi, -d_phi], 1) - turn[which, None]
    squared = (along * along + (d_eta * d_eta)[:, None]).flatten()

    near = (squared < reach * reach).nonzero()[:, 0]
    kept = near // 2
    which, deposit, squared = which[kept], deposit[kept], squared[near]
    track, owners = tracks[which], cloud[which]
    columns = {
        "trackPt": pt[track],
        "depositPt": pt[deposit],
        "trackEta": eta[track],
        "trackDz": particles["dz"][track].abs(),
        "kind": kind[deposit],
        "member": particles.columns.get("member", kind)[deposit],
        "bend": turn[which],
        "dEta": d_eta[kept],
        "dPhi": along.flatten()[near],
        "distance": squared.sqrt(),
        "strength": 1 - squared / (reach * reach),
        "ends": torch.stack([track, deposit], 1) - packing.offsets[owners, None],
    }
    counts = torch.zeros_like(packing.offsets).scatter_add(0, owners + 1, torch.ones_like(owners))
    return Table(columns, counts.cumsum(0).cpu(), OBJECTS)


class Messages(nn.Module):
    """Tells both ends of each crossing what a small network makes of it."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.hidden = layers([inputs, 32, 32])
        self.out = nn.Linear(32, channels, bias=False)

    def forward(self, x: Tensor, table: Table, packing: Packing) -> Tensor:
        message = self.out(self.hidden(table["features"]) * table["strength"][:, None].to(x.dtype))
        rows = table["ends"] + packing.offsets[Packing.of(table).owners, None]
        return add_rows(add_rows(x, rows[:, 0], message), rows[:, 1], message)
