"""What a plugin's simulator is built from. It is public as `scouting_sr.simulation`.

A simulator's `generate` makes true objects, as with `back_to_back`, and splits them into particles with
`particles_of` or `single_particles`. The toy detector adds pile-up, and sees the particles once as the trigger does and
once as the offline reconstruction does. The simulator's `reconstruct` gets both results as `Collisions`, and makes the
online and offline objects from them with `members`, `four_vector`, `isolations` and the like. `Settings` holds the
section [simulation] of the user's configuration.
"""

from scouting_sr.core.expressions import wrap
from scouting_sr.core.interfaces.simulator import Collisions, Generated
from scouting_sr.core.simulation.generation import back_to_back, particles_of, pt_range, single_particles
from scouting_sr.core.simulation.reconstruction import (
    bend,
    cone_sum,
    four_vector,
    is_charged,
    isolations,
    joined,
    members,
    pileup_weights,
    shower_shape,
)
from scouting_sr.schemas.config import SimulationConfig as Settings

__all__ = [
    "Collisions",
    "Generated",
    "Settings",
    "back_to_back",
    "bend",
    "cone_sum",
    "four_vector",
    "is_charged",
    "isolations",
    "joined",
    "members",
    "particles_of",
    "pileup_weights",
    "pt_range",
    "shower_shape",
    "single_particles",
    "wrap",
]
