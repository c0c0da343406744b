"""Pair each track with the neutral deposits near the point where it reaches the calorimeter.

When the trigger fails to make a charged particle-flow candidate of a track, the particle's energy shows up as a neutral
candidate (a deposit), displaced by the magnetic field. The pixel track that is left over is called lost, or unpromoted.
It has no reliable charge, so it is extrapolated with both signs. Charged candidates can leave a deposit too, and are
extrapolated with their own sign.

A "crossing" is one such pair of a track and a deposit, both among the particles of one object (its cloud). The encoder
calls `crossings` to find the pairs, and the backbones use the layer `Messages` to pass information along them.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from scouting_sr.core.expressions import bend, wrap
from scouting_sr.core.interfaces.tables import OBJECTS, Table
from scouting_sr.core.nn._kernels.operations import add_rows, add_to_endpoints, nearest, take_rows
from scouting_sr.core.nn._kernels.packing import Packing
from scouting_sr.core.nn.layers import Layer
from scouting_sr.core.objects.kinds import NEGATIVE, NEUTRAL, PHOTON, POSITIVE, TRACK
from scouting_sr.core.transforms.inputs import Linear, Log, Log1p
from scouting_sr.schemas.fields import Fields, field

CROSSINGS = "crossings"
"""The name of the table that has one row for each crossing."""
CONSTANTS = ("field", "calo_radius", "calo_z")
"""What a layout (a file format's description) must give: B in T, and the calorimeter's radius and half-length in cm."""
_SOFTENING = 1e-3
"""Added to the denominator of a crossing's strength, which would otherwise be zero for a search radius of zero."""
_LARGEST_LOGIT = 10
"""The cap on an attention logit, which keeps its exponential from overflowing."""
_CANDIDATE_REACH = 0.25
"""A charged candidate's momentum is well measured, so its search radius is only this fraction of a lost track's."""


class Crossing(Fields):
    """The network's inputs for one crossing: a track, and a deposit near where it reaches the calorimeter.

    `kind` is the deposit's particle type, as in `objects/kinds.py`. `member` is 1 if the deposit belongs to the object,
    and 0 if it lies just outside. `bend` is the track's deflection in phi, and `distance` is delta R from the
    extrapolated track to the deposit. `odd="eta"` marks a field that changes sign when eta is mirrored.
    """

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
    """Return a table with one row for each track, sign of its charge and deposit near its extrapolation.

    Args:
        particles: the raw particles of all objects.
        packing: which particles belong to which object.
        constants: the values of `CONSTANTS`.
        reach: the search radius in (eta, phi) around an extrapolated lost track.
        most: the largest number of deposits for one extrapolation. The nearest are taken.

    Returns:
        The stored fields of `Crossing`, with offsets into the objects, and two more columns. "strength" is a weight
        that falls to zero as a deposit nears the edge of the search, so that no output jumps when a pair appears or
        vanishes. "ends" holds the rows of the track and the deposit, counted from their object's first particle.
    """
    pt, eta, phi, kind = (particles[name] for name in ("pt", "eta", "phi", "kind"))
    lost = kind == TRACK
    may_be_positive = lost | (kind == POSITIVE)
    may_be_negative = lost | (kind == NEGATIVE)
    # A path is one track with one sign of its charge. The arrays from here to `reaches` have a row for each path.
    tracks, is_negative = torch.stack([may_be_positive, may_be_negative], 1).nonzero().unbind(1)
    track_pt, track_eta, track_phi, cloud = (x.index_select(0, tracks) for x in (pt, eta, phi, packing.owners))
    bend_angle = bend(torch, track_pt, track_eta, *(constants[name] for name in CONSTANTS))
    direction = 2 * is_negative - 1
    arrival = torch.stack([track_eta, track_phi + direction * bend_angle], 1)
    is_lost = lost.float().index_select(0, tracks)
    reaches = reach * (_CANDIDATE_REACH + (1 - _CANDIDATE_REACH) * is_lost)
    is_deposit = (kind == NEUTRAL) | (kind == PHOTON)
    path, deposit, squared_limit = nearest(arrival, cloud, eta, phi, is_deposit, packing, reaches, most)

    # From here on, the arrays have a row for each crossing.
    track, owners, arrival = (x.index_select(0, path) for x in (tracks, cloud, arrival))
    d_eta = eta.index_select(0, deposit) - arrival[:, 0]
    d_phi = wrap(phi.index_select(0, deposit) - arrival[:, 1], torch)
    squared_distance = d_eta * d_eta + d_phi * d_phi
    columns = {
        "trackPt": track_pt.index_select(0, path),
        "depositPt": pt.index_select(0, deposit),
        "trackEta": arrival[:, 0],
        "trackDz": particles["dz"].index_select(0, track).abs(),
        "lost": is_lost.index_select(0, path),
        "kind": kind.index_select(0, deposit),
        "member": particles.columns.get("member", kind).index_select(0, deposit),
        "bend": bend_angle.index_select(0, path),
        "dEta": d_eta,
        "dPhi": d_phi * direction.index_select(0, path),
        "distance": squared_distance.sqrt(),
        "strength": ((squared_limit - squared_distance) / (squared_limit + _SOFTENING)).clamp(min=0),
        "ends": (torch.stack([track, deposit], 1) - packing.offsets.index_select(0, owners)[:, None]).short(),
    }
    # A zero, followed by each object's number of crossings. The running sum of these gives the offsets.
    counts = torch.zeros_like(packing.offsets).scatter_add(0, owners + 1, torch.ones_like(owners))
    return Table(columns, counts.cumsum(0).cpu(), OBJECTS)


class Messages(nn.Module):
    """Two rounds of message passing between the track and the deposit of each crossing.

    A track shares its attention among its crossings, since it can have left only one deposit. The first round
    (`hidden`, `first`) reads the crossing's features. The second (`ends`, `second`) also reads both particles after the
    first, and so learns which tracks compete for a deposit.
    """

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.hidden = Layer(inputs, channels, "relu")
        self.first = Layer(channels, channels)
        self.attention = nn.Linear(channels, 1)
        self.ends = Layer(2 * channels, channels, "relu", bias=False)
        self.second = Layer(channels, channels, bias=False)

    def forward(self, x: Tensor, table: Table, packing: Packing) -> Tensor:
        """Add the messages of the crossings in `table` to `x`, which is (particles, channels), and apply a ReLU."""
        ends = table["ends"] + packing.offsets.index_select(0, Packing.of(table).owners)[:, None]
        tracks = ends[:, 0].contiguous()
        message = self.first(self.hidden(table["features"]))
        score = self.attention(message).float().clamp(max=_LARGEST_LOGIT).exp() * table["strength"][:, None]
        track_total = take_rows(add_rows(x.shape[0], tracks, score), tracks)
        # A softmax over the track's crossings, where the 1 is the score of having left no deposit at all.
        # With the factor 2, a track's only crossing has a weight of 1 at a score of 1.
        weight = (2 * score / (1 + track_total)).flatten()
        x = add_to_endpoints(x, ends, message, weight)
        both_ends = take_rows(x, ends.flatten()).reshape(-1, 2 * x.shape[1])
        return add_to_endpoints(x, ends, self.second(self.ends(both_ends, message)), weight)
