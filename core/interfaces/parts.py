"""The kinds of part, or exchangeable component, that a plugin puts together into an `ObjectType`.

Each is a protocol. To write your own, derive a class from `sr.Part` and give it the protocol's methods.

A table is a collection of rows, such as the online objects or the tracks, and its offsets say which rows belong to
which event or object (see `tables.py`). A field is one of its columns. A cloud is the set of particles around an
object. A layout is the user's TOML file that says which branches hold which fields, and it may also set radii in (eta,
phi).
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from scouting_sr.core.interfaces.evidence import Ablation
from scouting_sr.core.interfaces.tables import Array, Batch, Events, Table
from scouting_sr.schemas.fields import FieldSpec, Schema


class Reader(Protocol):
    """A part that reads online tables from the files."""

    def tables(self) -> Mapping[str, Schema]:
        """Return the fields of each table that it reads, by the table's section name in a layout.

        A file may lack any of these tables.
        """


@runtime_checkable
class Builder(Reader, Protocol):
    """Makes the objects out of other tables, for a type that files do not hold as a collection."""

    def needs(self, given: Collection[str]) -> Sequence[str]:
        """Return the names of the tables that a file must have, if the first of `tables()` has the `given` fields."""

    def schemas(self) -> Mapping[str, Schema]:
        """Return the fields of each table that it makes whose rows belong to the objects, such as their hits."""

    def build(self, events: Events) -> dict[str, Table]:
        """Make the objects of these events.

        Returns:
            First the table "objects", with the declared fields, offsets into the events, and optionally `flags`.
            Then the tables of `schemas`, each with its `parent` set.
        """


@runtime_checkable
class Rule(Protocol):
    """A consistency check between tables. A row that breaks it is flagged, and a file with many is refused."""

    def about(self) -> tuple[str, str]:
        """Return the "table.field" that is checked, and the fault in words that can follow "3 values of FIELD"."""

    def broken(self, events: Events) -> Array:
        """Return the mask of the rows of that table that break the rule."""


@runtime_checkable
class Feature(Reader, Protocol):
    """An input of an object that is computed from other tables, such as an isolation sum."""

    def spec(self) -> FieldSpec:
        """Return the feature's unit, description and input transform."""

    def compute(self, objects: Table, events: Events) -> Array | None:
        """Return one value for each object, or None if the file lacks the tables or fields that are needed."""


class Cloud(NamedTuple):
    """What a `CloudBuilder` returns.

    Attributes:
        tables: as a rule just "particles". Each has offsets into the objects, or into an earlier one of these tables.
        flags: one `Flag` value for each object.
        cut: for each object, whether its cloud lost particles to a limit on its size. Those are counted and reported.
    """

    tables: dict[str, Table]
    flags: Array
    cut: Array | None = None


@runtime_checkable
class CloudBuilder(Reader, Protocol):
    """Collects the particles round each object."""

    def schemas(self) -> Mapping[str, Schema]:
        """Return the fields of the tables that `build` makes. A formula may read the object's as `object.NAME`."""

    def describe(self, tables: Mapping[str, Any]) -> str | None:
        """Say in a few words which cloud a file with these tables gives, or return None if it gives none."""

    def build(self, objects: Table, events: Events, radius: float | None) -> Cloud:
        """Return the cloud of each object.

        Args:
            objects: with offsets into the events. The column "row" is each object's row within its event.
            events: the online tables of those events.
            radius: the layout's `cloud_radius`, if it sets one.
        """


@runtime_checkable
class Ablatable(Protocol):
    """A cloud builder that can remove parts of its cloud, so that `sr evaluate --baselines` measures their worth."""

    def ablations(self, example: Batch) -> Mapping[str, Ablation]:
        """Return the ways to remove inputs from a batch like this one, by name."""


@runtime_checkable
class SelfChecking(Protocol):
    """A cloud builder or a feature with expressions of its own, which it checks when its plugin is loaded."""

    def check(self, fields: Schema) -> None:
        """Raise ValueError if it reads something that an object with these fields cannot have."""


@runtime_checkable
class CheckedCloud(Protocol):
    """A cloud builder with consistency rules. A file in which over 1% of the rows break a rule is refused."""

    def rules(self, radius: float | None) -> Sequence[Rule]:
        """Return the checks. `radius` is the layout's `cloud_radius`, if it sets one."""


@runtime_checkable
class Matcher(Protocol):
    """Finds the offline partner of each online object."""

    def fields(self) -> Sequence[str]:
        """Return the names of the fields that it reads, both online and offline."""

    def match(self, online: Table, offline: Table, radius: float | None) -> Array:
        """Return for each online row the number of its partner's row in `offline`, or -1 if it has none.

        Args:
            online: the objects, with offsets into the events.
            offline: the possible partners, with offsets into the same events.
            radius: the layout's `match_radius`, if it sets one.
        """


@runtime_checkable
class ResidualTransform(Protocol):
    """The function f in which a target's error is measured, such as a logarithm for a momentum.

    In each method, `xp` is the module of the arrays: numpy or torch.
    """

    def residual(self, value: Any, reference: Any, xp: Any) -> Any:
        """Return f(value) - f(reference)."""

    def shift(self, value: Any, step: Any, xp: Any) -> Any:
        """Return the quantity whose residual from `value` is `step`. This is the inverse of `residual`."""

    def physical(self, value: Any, xp: Any) -> Any:
        """Return the nearest value that the quantity can take, such as 0 for a negative mass."""


@runtime_checkable
class EventCheck(Protocol):
    """A quantity of a whole event, which the report compares between the online, corrected and offline objects."""

    @property
    def peak(self) -> tuple[float, float] | None:
        """The range in GeV in which it has a peak to fit. With None, its ratio to the offline value is fitted."""

    def fields(self) -> Sequence[str]:
        """Return the names of the fields that it cannot do without."""

    def values(self, objects: Table) -> Array:
        """Return one value in GeV for each event, or NaN.

        The objects of an event are in falling order of their online pt, even when `objects` holds their corrected
        or offline values.
        """


@runtime_checkable
class Finaliser(Protocol):
    """Decides the outputs of each event as a whole, for example when objects compete for the same particles."""

    def columns(self) -> Mapping[str, Schema]:
        """Return the fields of each collection that is written. The type's own collection is called "objects"."""

    def finalise(self, outputs: Table, scored: Batch, events: Events) -> dict[str, Table]:
        """Return the collections of `columns`, with offsets into the events. Objects may be left out.

        Args:
            outputs: the fields and the network's outputs of every object.
            scored: the batch of the objects whose `corrected` is true, with their outputs attached.
            events: the online tables.
        """
