"""What a plugin's simulator is built from. It is public as `scouting_sr.simulation`."""

from scouting_sr.core.simulation.helpers import (
    Collisions,
    Generated,
    Settings,
    back_to_back,
    bend,
    cone_sum,
    four_vector,
    is_charged,
    isolations,
    members,
    particles_of,
    pt_range,
    shower_shape,
    single_particles,
    wrap,
)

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
    "members",
    "particles_of",
    "pt_range",
    "shower_shape",
    "single_particles",
    "wrap",
]
