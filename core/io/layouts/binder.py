"""Resolves a layout against the branches of one file: one collection for each table, one expression for each field.

An object type (`declaration`) needs tables, such as "online", "offline", "tracks" and "event". Each table has a schema,
which lists its fields, such as `pt`. The name of the main table, usually "online", is `declaration.anchor`. A layout is
a TOML file with one or more alternative sections for each table, one for each collection that files may have. A section
has an entry for each field, with one or more alternative expressions of branches, and may have a cut on the rows,
`where`.

`LayoutBinder` picks the alternatives that a file's branches allow. The result is a `Binding`, which `EventReader` then
evaluates. Every command that reads event files goes through this.
"""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.event import IDENTIFIERS, TRIGGER
from scouting_sr.core.interfaces.object_type import COLLECTION, RESERVED, ObjectType, required_fields
from scouting_sr.core.interfaces.predictor import ERROR, MATCH_PROBABILITY
from scouting_sr.core.interfaces.tables import OBJECTS
from scouting_sr.core.interfaces.task import PREDICT
from scouting_sr.schemas import limits
from scouting_sr.schemas.binding import Binding, TableBinding
from scouting_sr.schemas.errors import DataError, UsageError, suggest
from scouting_sr.schemas.fields import Schema
from scouting_sr.schemas.layout import (
    ANY_PREFIX,
    PARTICLE_SECTIONS,
    Entry,
    Geometry,
    Header,
    Layout,
    Section,
    SectionName,
)

TRIGGERS = "triggers"
"""The section that names trigger paths."""

PARTICLE_EXTRA = "extra_"
"""The prefix of a column from [candidates.extra] or [tracks.extra]. It keeps a user's names apart from the cloud's."""

ROW_INDEX = "row_index"
"""In a layout's expressions: the index of an object within its event."""

# Branch names share long prefixes, so a "Did you mean" hint needs a high similarity, on a scale of 0 to 1.
_SIMILAR_BRANCH = 0.85
_SIMILAR_COLLECTION = 0.9

_EMPTY_EVENT = TableBinding(collection="event", read={})


class MissingBranchError(DataError):
    """A file lacks a branch that is needed."""


class NoCollectionError(MissingBranchError):
    """A file has no branch at all of a table that is needed."""


def branches_of(text: str, constants: Collection[str]) -> list[str]:
    """Return the branches that an expression reads. These are its names, less the constants and `row_index`."""
    return [name for name in parse(text).names if name not in constants and name != ROW_INDEX]


def branches_of_all(texts: Iterable[str], constants: Collection[str]) -> list[str]:
    """Return the branches that several expressions read, in order."""
    return [branch for text in texts for branch in branches_of(text, constants)]


def branches_read(binding: Binding) -> set[str]:
    """Return every branch that has to be read from a file for this binding."""
    texts = [text for table in binding.tables.values() for text in (table.where, *table.read.values()) if text]
    return set(branches_of_all(texts, binding.constants))


def unknown_field(layout: Layout, section: str, name: str, fields: list[str], extras_of: str | None) -> UsageError:
    """Return the error for a key that a section cannot have.

    If the key could be meant as a user-defined input, `extras_of` is the NAME of the section [NAME.extra] to suggest.
    """
    remedy = f"Its fields are: {', '.join(fields)}."
    if name.lower() in Header.model_fields:
        remedy += f" `{name}` is a top-level key: it goes above the first section, and holds for all files."
    elif SectionName.parse(section).table in PARTICLE_SECTIONS:
        remedy += f" Other inputs for each particle go under [{SectionName.parse(section).table}.extra]."
    elif extras_of:
        remedy += f" Other inputs, with one value for each object or event, go under [{extras_of}.extra]."
    else:
        remedy += " This section takes no others, so remove the line."
    return UsageError(f"Layout {layout.name}: [{section}] has no field '{name}'.{suggest(name, fields)}", remedy)


@dataclass(frozen=True)
class LayoutBinder:
    """Binds the tables of one object type to the branches of one file."""

    declaration: ObjectType
    layout: Layout
    file: str
    """The file's name, for messages."""
    branches: Collection[str]
    collections: Mapping[str, str | None] = field(default_factory=dict)
    """For a table with alternative collections, the one to use. By default it is the first that the file has."""

    def online(self, *, training: bool = True) -> Binding:
        """Bind the online tables. The event's `where` and `weight` and the trigger paths are bound in training only."""
        declaration = self.declaration
        tables = {}
        for name, schema in declaration.online_tables().items():
            skipped = ("where", "weight") if name == "event" and not training else ()
            table = self._bind_table(name, schema, needed=name == declaration.anchor, skipped=skipped)
            if table is not None:
                tables[name] = table
        if declaration.build:  # The objects are built from other tables, which the file must then have.
            for name in declaration.build.needs(tables[declaration.anchor].fields):
                self.require(name)

        tables.setdefault("event", _EMPTY_EVENT)
        if training:
            conditions = self._bind_user_named(TRIGGERS, reserved=(), limit=limits.TRIGGERS)
            paths = {TRIGGER + name: text for name, text in conditions.items()}
            tables["event"] = _with_more_fields(tables["event"], paths)

        objects = tables[declaration.anchor]
        plain_inputs = self._plain_inputs()
        reserved = [
            name for name in [*RESERVED, *declaration.fields, *declaration.features] if name.lower() not in plain_inputs
        ]
        named = self._bind_user_named(f"{declaration.name}.extra", reserved, prefix=objects.collection)
        extras = {name: text for name, text in named.items() if name.lower() not in plain_inputs}
        given_fields = {plain_inputs[name.lower()]: text for name, text in named.items() if name not in extras}
        tables[declaration.anchor] = _with_more_fields(objects, given_fields | extras)

        particle_extras: dict[str, str] = {}
        for name in PARTICLE_SECTIONS:
            if name in tables and declaration.takes_extras_in(name):
                named = self._bind_user_named(f"{name}.extra", reserved=(), prefix=tables[name].collection)
                added = {PARTICLE_EXTRA + extra: text for extra, text in named.items()}
                tables[name] = _with_more_fields(tables[name], added)
                particle_extras |= added
        return self._binding(tables).replace(extras=tuple(extras), particle_extras=tuple(particle_extras))

    def _plain_inputs(self) -> dict[str, str]:
        """Return the fields that are nothing but optional inputs, by their lower-case names.

        An extra input with such a name is the same thing, so it is read as that field.
        """
        declaration = self.declaration
        if declaration.build:
            return {}
        learned = declaration.task.truth_read(declaration.fields)
        return {name.lower(): name for name, spec in declaration.fields.items() if spec.input and name not in learned}

    def truth(self, *, separate: bool = False, training: bool = True) -> Binding:
        """Bind the offline tables and the event's identifiers.

        Args:
            separate: whether the file has no online objects.
            training: whether the file is to be trained on. Otherwise it may lack the quantities under [NAME.predict].
        """
        declaration = self.declaration
        schemas = declaration.truth_tables()
        if self.collections.get("offline") and "offline" not in schemas:
            cause = f"{declaration.name} has no offline collection to choose with --target."
            raise UsageError(cause, "Leave the option out.")
        used = {"where", *declaration.task.truth_read(declaration.fields)}
        tables = {}
        for name, schema in schemas.items():
            table = self._bind_table(name, schema, needed=True, skipped=schema.keys() - used)
            if table is not None:
                tables[name] = table
        if labelled := declaration.task.predicted_table():
            tables[labelled] = _with_more_fields(
                tables[labelled], self._bind_predicted(tables[labelled].collection, training)
            )
        # A separate offline file may call its identifiers differently.
        has_other_identifiers = separate and self.layout.find(declaration.name, "offline_event")
        identifiers = self.identity("offline_event" if has_other_identifiers else "event")
        return self._binding(identifiers.tables | tables)

    def _bind_predicted(self, collection: str, required: bool) -> dict[str, str]:
        """Return the expression of each offline quantity under [NAME.predict], by the name of its column."""
        declaration = self.declaration
        key = f"{declaration.name}.predict"
        entries = self.names_in(key)
        # Each becomes a branch of the output file, beside the corrected fields and all their uncertainties.
        inputs = [*declaration.schemas()[OBJECTS], *self.names_in(f"{declaration.name}.extra")]
        reserved = [*RESERVED, *inputs, MATCH_PROBABILITY, *(name + ERROR for name in [*inputs, *entries])]
        reserved += [name for name in entries if any(name.startswith(f"{other}AtLeast") for other in entries)]
        expressions = self._bind_user_named(key, reserved, limit=limits.PREDICTED, prefix=collection, required=required)
        return {PREDICT + name: text for name, text in expressions.items()}

    def names_in(self, key: str) -> list[str]:
        """Return the names of the entries of a section, such as "triggers", as the user spelt them."""
        return [name for section in self.layout.sections.get(key, ()) for name in section.entries]

    def identity(self, section: str = "event") -> Binding:
        """Bind only the run, luminosity block and event numbers, as this section of the layout gives them."""
        schema = self.declaration.online_tables()["event"]
        skipped = [name for name in [*schema, "where"] if name not in IDENTIFIERS]
        event = self._bind_table(section, schema, needed=False, skipped=skipped)
        return self._binding({"event": event or _EMPTY_EVENT})

    def require(self, table: str) -> None:
        """Raise unless the file has this table."""
        self._bind_table(table, self.declaration.file_tables()[table], needed=True)

    def missing_branches(self, text: str) -> list[str]:
        """Return the branches that an expression reads and the file does not have."""
        return [name for name in branches_of(text, self.layout.header.constants) if name not in self.branches]

    def entry(self, table: str, name: str, collection: str | None) -> Entry | None:
        """Return how the layout would read a field of this collection (None for any), if it gives the field at all."""
        for section in self.layout.find(self.declaration.name, table):
            is_other_collection = collection and section.collection not in (None, collection)
            entry = section.entry(name)
            if entry and entry.alternatives and not is_other_collection:
                return entry.with_prefix(collection or ANY_PREFIX)
        return None

    def absence(self, table: str, name: str, collection: str | None) -> str:
        """Say in words why the file does not give a field."""
        entry = self.entry(table, name, collection)
        branches = self._first_missing_branches(entry.alternatives if entry else ())
        return f"no branch {' or '.join(branches)}" if branches else f"not in the layout {self.layout.name}"

    def _binding(self, tables: dict[str, TableBinding]) -> Binding:
        """Return a binding of these tables, with the layout's settings."""
        return Binding(
            layout=self.layout.name,
            tables=tables,
            constants=self.layout.header.constants,
            geometry=self.layout.geometry.get(self.declaration.name, Geometry()),
            trusted_units=self.layout.header.trusted_units,
        )

    def _bind_table(
        self, table: str, schema: Schema, *, needed: bool, skipped: Collection[str] = ()
    ) -> TableBinding | None:
        """Bind the first alternative section of which the file has any required field.

        It is an error if the file has some of that section's required fields and lacks others.

        Args:
            table: the table's name.
            schema: its fields.
            needed: whether it is an error if the file lacks the table. Otherwise the result is then None.
            skipped: the fields that are not to be read.
        """
        own_key = f"{self.declaration.name}.{table}"
        key = own_key if own_key in self.layout.sections else table
        sections = self._allowed_sections(table)
        if needed and not sections:
            cause = f"The layout {self.layout.name} has no {table} table for {self.declaration.name}."
            raise UsageError(cause, f"Add a section [{own_key}], or use another layout.")

        required = required_fields(schema)
        for section in sections:
            all_entries = self._entries_by_field(key, section, [*schema, "where"])
            entries = {name: entry for name, entry in all_entries.items() if name not in skipped}
            if not self._gives_required_fields(key, entries, required, needed):
                continue
            expressions = {name: text for name, entry in entries.items() if (text := self._first_readable(entry))}
            is_absent = bool(required) and expressions.keys().isdisjoint(required)
            # An absent section is normally skipped. But if it is the only one for an optional table and the user wrote
            # it, a misspelt branch would drop the table unnoticed, so the loop below raises instead.
            may_skip = needed or len(sections) > 1 or all(entries[name].optional for name in required)
            if is_absent and may_skip:
                continue
            for name, entry in entries.items():
                must_exist = name in required or name == "where" or not entry.optional
                if must_exist and entry.alternatives and name not in expressions:
                    raise self._missing_branch_error(key, name, entry)
            wanted = {name: spec for name, spec in schema.items() if name not in skipped}
            return self._table_binding(section, wanted, expressions, required)
        if needed:
            raise self._no_collection_error(table, sections, required[0])
        return None

    def _allowed_sections(self, table: str) -> tuple[Section, ...]:
        """Return a table's alternative sections, or only those of the collection that was chosen for it."""
        sections = self.layout.find(self.declaration.name, table)
        wanted = self.collections.get(table)
        if wanted is None or not sections:
            return tuple(section for section in sections if not section.on_request)
        chosen = tuple(section for section in sections if (section.collection or "").lower() == wanted.lower())
        if not chosen:
            names = [section.collection for section in sections if section.collection]
            raise UsageError(
                f"The layout {self.layout.name} has no {table} collection '{wanted}' for {self.declaration.name}."
                + suggest(wanted, names),
                f"Choose from: {', '.join(names)}." if names else "It names none; leave the option out.",
            )
        return chosen

    def _entries_by_field(self, key: str, section: Section, fields: list[str]) -> dict[str, Entry]:
        """Return a section's entries under the declared spelling of each field. Raise for an unknown field."""
        spellings = {name.lower(): name for name in fields}
        object_type, table = SectionName.parse(key)
        entries = {}
        for name, entry in section.entries.items():
            if name.lower() in spellings:
                entries[spellings[name.lower()]] = entry
            # A built-in section may have fields that only other types read, or that a stored model does not know.
            elif not (entry.optional or (not object_type and self._is_for_another_cloud(table))):
                extras_of = self.declaration.name if table in ("event", self.declaration.anchor) else None
                raise unknown_field(self.layout, key, name, fields, extras_of)
        return entries

    def _is_for_another_cloud(self, table: str) -> bool:
        """Return whether this is a table of particles, of whose fields each type's cloud reads its own choice."""
        return table in PARTICLE_SECTIONS and table != self.declaration.anchor

    def _gives_required_fields(self, key: str, entries: dict[str, Entry], required: list[str], needed: bool) -> bool:
        """Return whether the section gives every required field.

        The answer is False only if `FIELD = false` switches an optional table off. Any other gap raises UsageError.
        """
        not_given = [name for name in required if name not in entries or not entries[name].alternatives]
        if not not_given:
            return True
        if not needed and any(name in entries for name in not_given):
            return False
        cause = f"Layout {self.layout.name}: [{key}] does not give {', '.join(not_given)}."
        raise UsageError(cause, f"It needs: {', '.join(required)}.")

    def _table_binding(
        self, section: Section, schema: Schema, expressions: dict[str, str], required: list[str]
    ) -> TableBinding:
        """Return the binding that reads these expressions, and computes other fields from them where it can."""
        read = {name: expressions[name] for name in schema if name in expressions}
        computed: list[str] = []
        for name, spec in schema.items():
            if name not in read and spec.formula and set(parse(spec.formula).names) <= {*read, *computed}:
                computed.append(name)
        # A collection that the layout does not name is called after its branches: Track_pt and Track_eta give "Track".
        required_branches = branches_of_all([read[name] for name in required], self.layout.header.constants)
        prefix = os.path.commonprefix(required_branches).rstrip("_.")  # noqa: RUF071 (names, not paths)
        collection = section.collection or prefix or "/".join(required_branches) or "event"
        where = expressions.get("where")
        return TableBinding(
            collection=collection, where=where, read=read, computed=tuple(computed), meaning=section.meaning
        )

    def _bind_user_named(
        self,
        key: str,
        reserved: Collection[str],
        limit: int = limits.EXTRAS,
        prefix: str | None = None,
        required: bool = True,
    ) -> dict[str, str]:
        """Return the expression of each entry of a section in which the user chooses the names, such as [triggers].

        Args:
            key: the section's name.
            reserved: the names that an entry cannot have.
            limit: the largest number of entries.
            prefix: the collection that `$` stands for, unless the section names one itself.
            required: whether it is an error if the file lacks the branches of an entry that is not optional.
        """
        sections = self.layout.sections.get(key, ())
        entries = [(name, entry.with_prefix(prefix)) for section in sections for name, entry in section.entries.items()]
        if len(entries) > limit:
            cause = f"Layout {self.layout.name}: [{key}] has {len(entries)} entries; the limit is {limit}."
            raise UsageError(cause, "Join some with `or`." if key == TRIGGERS else "Leave some out.")
        taken = {name.lower() for name in reserved}
        expressions = {}
        for name, entry in entries:
            if name.lower() in taken or not COLLECTION.fullmatch(name.replace("_", "")):
                cause = f"Layout {self.layout.name}: [{key}] cannot have an entry named '{name}'."
                raise UsageError(cause, "Use letters, digits and underscores, and a name that no field or output has.")
            if text := self._first_readable(entry):
                expressions[name] = text
            elif required and not entry.optional:
                raise self._missing_branch_error(key, name, entry)
        return expressions

    def _first_readable(self, entry: Entry) -> str | None:
        """Return the first alternative whose branches the file has."""
        return next((parse(text).text for text in entry.alternatives if not self.missing_branches(text)), None)

    def _first_missing_branches(self, texts: Iterable[str]) -> list[str]:
        """Return one missing branch of each expression that has any."""
        return [branch for text in texts for branch in self.missing_branches(text)[:1]]

    def _missing_branch_error(self, key: str, name: str, entry: Entry) -> MissingBranchError:
        branch = self.missing_branches(entry.alternatives[0])[0]
        return MissingBranchError(
            f"{self.file} has no branch {branch}, which the layout {self.layout.name} needs for [{key}] {name}."
            + suggest(branch, self.branches, _SIMILAR_BRANCH),
            "Give files that have it, or name the right branch in a layout file (docs/layouts.md).",
        )

    def _no_collection_error(self, table: str, sections: Sequence[Section], first_field: str) -> NoCollectionError:
        """Return the error for a missing table. It names the branch of the first field in each alternative."""
        entries = [section.entry(first_field) for section in sections]
        tried = [entry.alternatives[0] for entry in entries if entry]
        branches = " or ".join(dict.fromkeys(self._first_missing_branches(tried)))
        hint = suggest(branches, self.branches, _SIMILAR_COLLECTION) if len(tried) == 1 else ""
        name = self.declaration.name
        hint += self._offer_on_request(table, first_field)
        what = f"{table} {name} collection" if table in ("online", "offline") else f"[{table}] for {name}"
        return NoCollectionError(
            f"{self.file} has no {what}: there is no branch {branches} (layout {self.layout.name}).{hint}",
            "Give files that hold it, or name its branches in a layout file (docs/your-own-files.md).",
        )

    def _offer_on_request(self, table: str, first_field: str) -> str:
        """Return a sentence on each collection that the file has, and that is used only if the user names it."""
        option = "--target" if table == "offline" else "--source"
        sentences = ""
        for section in self.layout.find(self.declaration.name, table):
            entry = section.entry(first_field)
            if section.on_request and entry and self._first_readable(entry):
                sentences += f" It has {section.collection}, which {option} {section.collection} chooses."
        return sentences


def _with_more_fields(table: TableBinding, expressions: dict[str, str]) -> TableBinding:
    return table.replace(read=table.read | expressions)
