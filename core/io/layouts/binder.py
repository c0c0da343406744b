"""Resolving a layout against a file's branches."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.event import IDENTIFIERS, TRIGGER
from scouting_sr.core.interfaces.object_type import COLLECTION, RESERVED, ObjectType
from scouting_sr.schemas import limits
from scouting_sr.schemas.binding import Binding, TableBinding
from scouting_sr.schemas.errors import DataError, UsageError, suggest
from scouting_sr.schemas.fields import Schema
from scouting_sr.schemas.layout import Entry, Geometry, Header, Layout, Section

TRIGGERS = "triggers"
ROW_INDEX = "row_index"
"""In a layout's expressions: the position of a row within its entry."""


class MissingBranchError(DataError):
    """A file lacks a branch that is needed."""


class NoCollectionError(MissingBranchError):
    """A file has nothing of a table that is needed."""


def branches_of(text: str, constants: Collection[str]) -> list[str]:
    return [name for name in parse(text).names if name not in constants and name != ROW_INDEX]


def branches_read(binding: Binding) -> set[str]:
    texts = [text for table in binding.tables.values() for text in (table.where, *table.read.values()) if text]
    return {name for text in texts for name in branches_of(text, binding.constants)}


def unknown_field(layout: Layout, section: str, name: str, fields: list[str], extras_of: str | None) -> UsageError:
    """The error for a key that a section cannot have. `extras_of` is the type whose extra input it could be."""
    remedy = f"Its fields are: {', '.join(fields)}."
    if name.lower() in Header.model_fields:
        remedy += f" `{name}` is a top-level key: it goes above the first section, and holds for all files."
    elif extras_of:
        remedy += f" Other inputs, with one value for each object or event, go under [{extras_of}.extra]."
    else:
        remedy += " This section takes no others, so remove the line."
    return UsageError(f"Layout {layout.name}: [{section}] has no field '{name}'.{suggest(name, fields)}", remedy)


@dataclass(frozen=True)
class LayoutBinder:
    """Binds the tables of one object type to the branches of the file named `file`."""

    declaration: ObjectType
    layout: Layout
    file: str
    branches: Collection[str]
    collections: Mapping[str, str | None] = field(default_factory=dict)
    """For a table with alternatives, the one to use."""

    def online(self, *, training: bool = True) -> Binding:
        """The trigger's view. The event's `where` and `weight` act in training only."""
        tables = {}
        for name, schema in self.declaration.online_tables().items():
            skipped = () if training or name != "event" else ("where", "weight")
            if bound := self._table(name, schema, needed=name == self.declaration.anchor, skipped=skipped):
                tables[name] = bound
        build = self.declaration.build
        for name in build.needs(tables[self.declaration.anchor].fields) if build else ():
            self.require(name)
        tables.setdefault("event", TableBinding(collection="event", read={}))
        if training:
            paths = {TRIGGER + name: text for name, text in self._named(TRIGGERS, (), limits.TRIGGERS).items()}
            tables["event"] = tables["event"].replace(read=tables["event"].read | paths)
        taken = [*RESERVED, *self.declaration.fields, *self.declaration.features]
        extras = self._named(f"{self.declaration.name}.extra", taken, None)
        if extras:
            anchor = tables[self.declaration.anchor]
            tables[self.declaration.anchor] = anchor.replace(read=anchor.read | extras)
        return self._binding(tables).replace(extras=tuple(extras))

    def truth(self, *, separate: bool = False) -> Binding:
        """The offline view, with the event's identifiers."""
        schemas = self.declaration.truth_tables()
        if self.collections.get("offline") and "offline" not in schemas:
            cause = f"{self.declaration.name} has no offline collection to choose with --target."
            raise UsageError(cause, "Leave the option out.")
        used = {"where", *self.declaration.task.truth_read(self.declaration.fields)}
        bound = {name: self._table(name, s, needed=True, skipped=s.keys() - used) for name, s in schemas.items()}
        # A separate offline file may call its identifiers differently.
        renamed = separate and self.layout.find(self.declaration.name, "offline_event")
        identity = self.identity("offline_event" if renamed else "event")
        return self._binding(identity.tables | {name: table for name, table in bound.items() if table})

    def identity(self, section: str = "event") -> Binding:
        """The event's identifiers alone."""
        event = self.declaration.online_tables()["event"]
        skipped = [*(name for name in event if name not in IDENTIFIERS), "where"]
        bound = self._table(section, event, needed=False, skipped=skipped) or TableBinding(collection="event", read={})
        return self._binding({"event": bound})

    def require(self, table: str) -> None:
        """Raise unless the file has this table."""
        self._table(table, (self.declaration.online_tables() | self.declaration.truth_tables())[table], needed=True)

    def lacking(self, text: str) -> list[str]:
        return [name for name in branches_of(text, self.layout.header.constants) if name not in self.branches]

    def entry(self, table: str, name: str, collection: str | None) -> Entry | None:
        """How the layout would read a field, if it gives it at all."""
        for section in self.layout.find(self.declaration.name, table):
            entry = {key.lower(): value for key, value in section.entries.items()}.get(name.lower())
            if entry and entry.alternatives and section.collection in (None, collection or section.collection):
                return entry
        return None

    def absence(self, table: str, name: str, collection: str | None) -> str:
        """Why a field is not there, in words."""
        entry = self.entry(table, name, collection)
        branches = [branch for text in entry.alternatives for branch in self.lacking(text)[:1]] if entry else []
        return f"no branch {' or '.join(branches)}" if branches else f"not in the layout {self.layout.name}"

    def _binding(self, tables: dict[str, TableBinding]) -> Binding:
        geometry = self.layout.geometry.get(self.declaration.name, Geometry())
        header = self.layout.header
        return Binding(
            layout=self.layout.name,
            tables=tables,
            constants=header.constants,
            geometry=geometry,
            trusted_units=header.trusted_units,
        )

    def _sections(self, table: str) -> tuple[Section, ...]:
        sections = self.layout.find(self.declaration.name, table)
        wanted = self.collections.get(table)
        named = [section.collection for section in sections if section.collection]
        if wanted is None or not sections:
            return sections
        chosen = tuple(section for section in sections if (section.collection or "").lower() == wanted.lower())
        if not chosen:
            raise UsageError(
                f"The layout {self.layout.name} has no {table} collection '{wanted}' for {self.declaration.name}."
                + suggest(wanted, named),
                f"Choose from: {', '.join(named)}." if named else "It names none; leave the option out.",
            )
        return chosen

    def _table(self, table: str, schema: Schema, *, needed: bool, skipped: Collection[str] = ()) -> TableBinding | None:
        """The first alternative that the file has any required field of. Part of a table is an error."""
        label = (
            f"{self.declaration.name}.{table}" if f"{self.declaration.name}.{table}" in self.layout.sections else table
        )
        sections = self._sections(table)
        if needed and not sections:
            remedy = f"Add a section [{self.declaration.name}.{table}], or use another layout."
            raise UsageError(f"The layout {self.layout.name} has no {table} table for {self.declaration.name}.", remedy)
        required = [name for name, spec in schema.items() if spec.required and not spec.formula]
        for section in sections:
            entries = {k: v for k, v in self._spelt(label, section, [*schema, "where"]).items() if k not in skipped}
            if unmapped := [name for name in required if name not in entries or not entries[name].alternatives]:
                if not needed and any(name in entries for name in unmapped):
                    continue
                cause = f"Layout {self.layout.name}: [{label}] does not give {', '.join(unmapped)}."
                raise UsageError(cause, f"It needs: {', '.join(required)}.")
            found = {name: text for name, entry in entries.items() if (text := self._choose(entry))}
            optional = all(entries[name].optional for name in required)
            if required and not found.keys() & required and (needed or optional or len(sections) > 1):
                continue
            for name, entry in entries.items():
                if name not in found and entry.alternatives and (name in (*required, "where") or not entry.optional):
                    raise self._missing(label, name, entry)
            return self._bound(section, {k: v for k, v in schema.items() if k not in skipped}, found, required)
        if needed:
            tried = [
                s.entries[k].alternatives[0] for s in sections for k in s.entries if k.lower() == required[0].lower()
            ]
            lacking = " or ".join(dict.fromkeys(name for text in tried for name in self.lacking(text)[:1]))
            name = self.declaration.name
            what = f"{table} {name} collection" if table in ("online", "offline") else f"[{table}] for {name}"
            raise NoCollectionError(
                f"{self.file} has no {what}: there is no branch {lacking} "
                f"(layout {self.layout.name}).{suggest(lacking, self.branches, 0.9) if len(tried) == 1 else ''}",
                "Give files that hold it, or name its branches in a layout file (docs/your-own-files.md).",
            )
        return None

    def _bound(self, section: Section, schema: Schema, found: dict[str, str], required: list[str]) -> TableBinding:
        read = {name: found[name] for name in schema if name in found}
        computed: list[str] = []
        for name, spec in schema.items():
            if name not in read and spec.formula and set(parse(spec.formula).names) <= {*read, *computed}:
                computed.append(name)
        leading = [branch for name in required for branch in branches_of(read[name], self.layout.header.constants)]
        stem = os.path.commonprefix(leading).rstrip("_.") or "/".join(leading)  # noqa: RUF071 (names, not paths)
        return TableBinding(
            collection=section.collection or stem or "event",
            where=found.get("where"),
            read=read,
            computed=tuple(computed),
        )

    def _named(self, label: str, reserved: Collection[str], most: int | None) -> dict[str, str]:
        """The entries of a section whose names are the user's own."""
        taken, extras = {name.lower() for name in reserved}, {}
        entries = [item for s in self.layout.sections.get(label, ()) for item in s.entries.items()]
        if most and len(entries) > most:
            cause = f"Layout {self.layout.name}: [{label}] has {len(entries)} entries; the limit is {most}."
            raise UsageError(cause, "Join some with `or`.")
        for name, entry in entries:
            if name.lower() in taken or not COLLECTION.fullmatch(name.replace("_", "")):
                cause = f"Layout {self.layout.name}: [{label}] cannot have an entry named '{name}'."
                raise UsageError(cause, "Use letters, digits and underscores, and a name that no field has.")
            if text := self._choose(entry):
                extras[name] = text
            elif not entry.optional:
                raise self._missing(label, name, entry)
        return extras

    def _spelt(self, label: str, section: Section, names: list[str]) -> dict[str, Entry]:
        known = {name.lower(): name for name in names}
        for name, entry in section.entries.items():
            # A shared built-in section serves several types, and each reads only some of it.
            if name.lower() not in known and not (entry.optional and "." not in label):
                takes_extras = label.rpartition(".")[2] in ("event", self.declaration.anchor)
                raise unknown_field(self.layout, label, name, names, self.declaration.name if takes_extras else None)
        return {known[name.lower()]: entry for name, entry in section.entries.items() if name.lower() in known}

    def _choose(self, entry: Entry) -> str | None:
        return next((parse(text).text for text in entry.alternatives if not self.lacking(text)), None)

    def _missing(self, label: str, name: str, entry: Entry) -> MissingBranchError:
        branch = self.lacking(entry.alternatives[0])[0]
        return MissingBranchError(
            f"{self.file} has no branch {branch}, which the layout {self.layout.name} needs for [{label}] {name}."
            + suggest(branch, self.branches, 0.85),
            "Give files that have it, or name the right branch in a layout file (docs/layouts.md).",
        )
