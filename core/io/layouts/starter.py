"""Suggests a layout for an unknown file, by guessing from its branch names. The user is asked to check it.

A layout is a TOML file that says which branches give each field. It has a section for each table of the object type
(`declaration`), such as the online objects, the offline objects or the tracks. `declaration.anchor` names the main
table. When no built-in layout fits a file, `LayoutChoice` prints the text from `starter_layout` in its error message.

The guess rests on "namings": the branches HLTJet_pt, HLTJet_eta and HLTJet_phi share the naming "hltjet_" + field, and
so probably make one collection.
"""

import json
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from scouting_sr.core.interfaces.object_type import ObjectType, required_fields
from scouting_sr.schemas.fields import Schema

# All patterns are for branch names in lower case.
_ONLINE = r"hlt|scout|trig|online|l1|(^|_)(on|h)|_on$"
_OFFLINE = r"off|reco|(^|_)o(?!n)"
_GENERATED = r"gen|true|truth|mc"
_PARTICLE_TABLES = {"candidates": r"cand|part|pf", "tracks": r"tr(ac)?k"}
_EVENT_FIELDS = {
    "run": r"run_?(n(um(ber)?|o|r|b)?|id)?",
    "lumi": r"(lumi(nosity)?_?(block|sec(tion)?)?|ls|lb)",
    "number": r"(event|evt)_?(n(um(ber)?|o|r|b)?|id)?",
    "rho": r".*(hlt|scout|trig|online).*rho.*|rho.*(hlt|online)",
}
_OTHER_SPELLINGS = {"mass": ["m"], "energy": ["e"], "pdgid": ["pdg", "id"], "charge": ["q"]}

_ABBREVIATION = 3
"""Branch names often keep only this many letters of a word, as in "pho_pt"."""

_NAMES_SHOWN = 30
"""The most branch names that are listed in the comment at the end of the suggested layout."""

BranchNames = dict[str, str]
"""A file's branches, by their names in lower case."""


class _Naming(NamedTuple):
    """How the branches of one collection are named: what comes before and after the field, in lower case."""

    prefix: str
    suffix: str

    def branch(self, field: str) -> str:
        return self.prefix + field.lower() + self.suffix

    def matches(self, pattern: str) -> bool:
        return re.search(pattern, self.prefix + self.suffix) is not None

    def mentions(self, word: str) -> bool:
        return word[:_ABBREVIATION] in self.prefix + self.suffix


def starter_layout(declaration: ObjectType, tree: str | None, branches: Collection[str]) -> str:
    """Return the TOML text of a layout that may fit a tree with these branches. What is not found is commented out."""
    names = {name.lower(): name for name in sorted(branches)}
    schemas = declaration.file_tables()
    namings = _complete_namings(names, schemas[declaration.anchor])

    lines = [f"tree = {json.dumps(tree)}"] if tree else []
    lines.append("[event]")
    for field, pattern in _EVENT_FIELDS.items():
        branch = next((name for lower, name in names.items() if re.fullmatch(pattern, lower)), None)
        lines.append(_toml_line(field, branch))

    reconstructed = [naming for naming in namings if not naming.matches(_GENERATED)]
    particle_tables, others = _guess_particle_tables(declaration, reconstructed)
    for table, particle_naming in particle_tables.items():
        lines += [f"[{table}]", *_field_lines(schemas[table], particle_naming, names)]
    for table, naming in (_guess_object_tables(declaration, others) | _guess_other_tables(declaration, names)).items():
        lines += [f"[{declaration.name}.{table}]", *_field_lines(schemas[table], naming, names)]

    if namings:
        first_field = required_fields(schemas[declaration.anchor])[0]
        examples = [names[naming.branch(first_field)] for naming in namings]
        lines.append(f"# Collections in the file: {json.dumps(examples[:_NAMES_SHOWN])}")
    else:
        lines.append(f"# Branches in the file: {json.dumps(sorted(branches)[:_NAMES_SHOWN])}")
    lines.append('# sr schema gives the units. Convert others in place: pt = "name / 1000".')
    return "\n".join(lines)


def _complete_namings(names: BranchNames, schema: Schema) -> list[_Naming]:
    """Return the namings under which every required field has a branch."""
    required = required_fields(schema)
    candidates = [
        _Naming(name[: match.start()], name[match.end() :])
        for name in names
        for match in re.finditer(required[0].lower(), name)
    ]
    complete = [naming for naming in candidates if all(naming.branch(field) in names for field in required)]
    # A list's length is often stored under the list's name, with an n in front. Such counters are no collection.
    counters = {_Naming("n" + naming.prefix, naming.suffix) for naming in complete}
    return [naming for naming in complete if naming not in counters]


def _guess_particle_tables(
    declaration: ObjectType, namings: Sequence[_Naming]
) -> tuple[dict[str, _Naming], list[_Naming]]:
    """Return the online candidates and tracks that the type reads, and the namings that look like neither."""
    guesses = {}
    others = list(namings)
    for table, pattern in _PARTICLE_TABLES.items():
        particles = [naming for naming in others if naming.matches(pattern) and not naming.mentions(declaration.name)]
        others = [naming for naming in others if naming not in particles]
        online = [naming for naming in particles if naming.matches(_ONLINE)]
        if online and table in declaration.file_tables():
            guesses[table] = online[0]
    return guesses, others


def _guess_object_tables(declaration: ObjectType, namings: Sequence[_Naming]) -> dict[str, _Naming | None]:
    """Return the online and the offline collection. Namings that mention the object type come before all others."""
    unused = [naming for naming in namings if naming.mentions(declaration.name)] or list(namings)
    guesses = {}
    for table, likely, unlikely in ((declaration.anchor, _ONLINE, _OFFLINE), ("offline", _OFFLINE, _ONLINE)):
        if table in declaration.file_tables():
            # A naming scores +1 if it looks like this table's, and -1 if it looks like the other table's.
            scores = {naming: naming.matches(likely) - naming.matches(unlikely) for naming in unused}
            guesses[table] = max(scores, key=scores.__getitem__, default=None)
            unused = [naming for naming in unused if naming != guesses[table]]
    return guesses


def _guess_other_tables(declaration: ObjectType, names: BranchNames) -> dict[str, _Naming | None]:
    """Guess the remaining tables, such as the hits that objects are built from, or a table of true labels.

    Each gets the shortest naming that mentions the table's name, or else the shortest that has its required fields.
    """
    built_from = declaration.build.needs(()) if declaration.build else ()
    guesses = {}
    for table in [*built_from, *declaration.truth_tables()]:
        if table not in (declaration.anchor, "offline"):
            namings = _complete_namings(names, declaration.file_tables()[table])
            scores = {naming: (naming.mentions(table), -len(naming.branch(""))) for naming in namings}
            guesses[table] = max(scores, key=scores.__getitem__, default=None)
    return guesses


def _field_lines(schema: Schema, naming: _Naming | None, names: BranchNames) -> list[str]:
    """Return a line for each field that has a branch under this naming, and for each required one that has none."""
    required = required_fields(schema)
    lines = []
    for field in schema:
        spellings = [field, *_OTHER_SPELLINGS.get(field.lower(), [])]
        candidates = [naming.branch(spelling) for spelling in spellings] if naming else []
        branch = next((names[candidate] for candidate in candidates if candidate in names), None)
        if branch or field in required:
            lines.append(_toml_line(field, branch))
    return lines


def _toml_line(field: str, branch: str | None) -> str:
    """Return the line that reads a field from a branch, or a commented line to fill in."""
    if branch is None:
        return f'# {field} = "..."'
    is_identifier = re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", branch, re.ASCII)
    expression = branch if is_identifier else f"`{branch}`"
    return f"{field} = {json.dumps(expression)}"
