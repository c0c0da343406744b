"""The protocols of the parts that a declaration is made of. An implementation derives from `Part`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from scouting_sr.core.interfaces.evidence import Ablation
from scouting_sr.core.interfaces.tables import Array, Batch, Events, Table
from scouting_sr.schemas.fields import FieldSpec, Schema


class Reader(Protocol):
    def tables(self) -> Mapping[str, Schema]:
        """The online tables that this part reads, by their section names in a layout. A file may lack any of them."""


@runtime_checkable
class Builder(Reader, Protocol):
    """Makes the objects out of other tables, for a type that files do not hold as a collection."""

    def needs(self, given: Collection[str]) -> Sequence[str]:
        """Which of its tables a file must have, if the first one has the `given` fields."""

    def schemas(self) -> Mapping[str, Schema]:
        """The fields of the tables that it makes below the objects, if any."""

    def build(self, events: Events) -> dict[str, Table]:
        """First "objects", with the declared fields, perhaps `flags`, and offsets into the events. Then the tables of
        `schemas`, each with its `parent`."""


@runtime_checkable
class Rule(Protocol):
    """What must hold between tables. A row that breaks it is flagged, and a file with many such rows is refused."""

    def about(self) -> tuple[str, str]:
        """The "table.field" that it judges, and what is wrong with such values, to follow "3 values"."""

    def broken(self, events: Events) -> Array:
        """For each row of that table."""


@runtime_checkable
class Feature(Reader, Protocol):
    """An input of an object that is computed from other tables."""

    def spec(self) -> FieldSpec: ...

    def compute(self, objects: Table, events: Events) -> Array | None:
        """One value per object, or None if the file lacks what it takes."""


class Cloud(NamedTuple):
    tables: dict[str, Table]
    """Each with offsets into the objects, or into an earlier table of the cloud."""
    flags: Array
    """One `Flag` value per object."""


@runtime_checkable
class CloudBuilder(Reader, Protocol):
    """Collects the particles round each object."""

    def schemas(self) -> Mapping[str, Schema]:
        """The fields of the tables that `build` returns. A formula may read the object's fields as `object.NAME`."""

    def describe(self, tables: Mapping[str, Any]) -> str | None:
        """The cloud that a file with these tables gives, in words; None if it gives none."""

    def build(self, objects: Table, events: Events, radius: float | None) -> Cloud:
        """`objects["row"]` is each object's row in its event. `radius` is the layout's, if it sets one."""


@runtime_checkable
class Ablatable(Protocol):
    """A cloud builder that can remove parts of its cloud, so that `sr evaluate --baselines` measures their worth."""

    def ablations(self, example: Batch) -> Mapping[str, Ablation]:
        """Return the ways to remove inputs from a batch like this one, by name."""


@runtime_checkable
class SelfChecking(Protocol):
    """A cloud builder or a feature with expressions of its own."""

    def check(self, fields: Schema) -> None:
        """Raise ValueError if it reads something that an object with these fields cannot have."""


@runtime_checkable
class CheckedCloud(Protocol):
    """A cloud builder whose tables must fit the objects. A file in which over 1% of the rows do not is refused."""

    def rules(self, radius: float | None) -> Sequence[Rule]:
        """`radius` is the layout's, if it sets one."""


@runtime_checkable
class Matcher(Protocol):
    """Finds the offline partner of each online object."""

    def fields(self) -> Sequence[str]:
        """The fields that it reads on both sides."""

    def match(self, online: Table, offline: Table, radius: float | None) -> Array:
        """For each online row, a row of `offline` in the same event, or -1. `radius` is the layout's, if any."""


@runtime_checkable
class ResidualTransform(Protocol):
    """The space in which a target's error is measured. `xp` is numpy or torch, whichever the arrays are."""

    def residual(self, value: Any, reference: Any, xp: Any) -> Any:
        """f(value) - f(reference)."""

    def shift(self, value: Any, step: Any, xp: Any) -> Any:
        """The inverse: the quantity whose residual from `value` is `step`."""

    def physical(self, value: Any, xp: Any) -> Any:
        """The nearest value that the quantity can take."""


@runtime_checkable
class EventCheck(Protocol):
    """A quantity of a whole event, which the report compares between the online, corrected and offline objects."""

    @property
    def peak(self) -> tuple[float, float] | None:
        """The range in which it has a peak to fit. Without one, its ratio to the offline value is fitted."""

    def fields(self) -> Sequence[str]:
        """The fields that it cannot do without."""

    def values(self, objects: Table) -> Array:
        """One value in GeV per event, or NaN. An event's objects come by falling online pt, the same in each view."""


@runtime_checkable
class Finaliser(Protocol):
    """Settles the outputs across each event, as when objects compete for the same particles."""

    def columns(self) -> Mapping[str, Schema]:
        """What is written: under "objects" the type's own collection, and any others under their names."""

    def finalise(self, outputs: Table, scored: Batch, events: Events) -> dict[str, Table]:
        """Those tables, with offsets into the events. It may leave objects out.

        `outputs` has each object's fields and outputs. `scored` is the batch of the `corrected` ones, with theirs.
        """
