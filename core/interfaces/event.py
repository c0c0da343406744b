"""The quantities, or fields, that belong to a whole event, and that every object type shares.

The section [event] of a layout, the TOML file that maps branches to fields, says where a file holds them.
"""

from scouting_sr.core.transforms.inputs import Linear
from scouting_sr.schemas.fields import Fields, field

IDENTIFIERS = ("run", "lumi", "number")
"""The fields that together identify an event."""

TIME = "time"
"""The field along which a calibration can drift."""

TRIGGER = "trigger."
"""The prefix of a column that says whether a trigger path fired. The report uses it, and no network ever does."""


class Event(Fields):
    """The fields under [event] of a layout. Those with an `input` transform are inputs of every object in the event."""

    run: int = field("", "Run number", dtype="uint64", le=2**32 - 1)
    lumi: int = field("", "Luminosity block", dtype="uint64", le=2**32 - 1)
    number: int = field("", "Event number", dtype="uint64")
    weight: float = field("", "Weight in training and evaluation, such as a prescale", ge=0)
    # A file with no clock gets the run number, with the luminosity block as its fraction. Simulation has run 1, and
    # so gets no time.
    time: float = field(
        "",
        "Any clock that rises, such as Unix seconds",
        dtype="float64",
        input=Linear(),
        formula="where(run > 1, run + lumi / 1e4, missing)",
    )
    rho: float = field("GeV/area", "Online pile-up density", ge=0, le=1000, input=Linear())
    nVertices: int = field("", "Number of online vertices", ge=0, le=1000, dtype="int32", input=Linear())
    nTracks: int = field("", "Number of online tracks", ge=0, le=100_000, dtype="int32", input=Linear())
