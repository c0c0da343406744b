"""Refusing inputs that read an offline branch.

A network that sees offline quantities looks excellent in training, and is useless on a scouting stream, which has none.

`refuse_offline_inputs` is called before files are prepared or validated, and when a model is applied with a user's
layout. A layout is the TOML file that says which branches give each field, with sections for the online and the offline
objects. A binding holds the expressions that were chosen from it for one file. `declaration` is the object type, and
`declaration.anchor` names its main table, usually "online".
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from fnmatch import fnmatchcase
from glob import escape

from scouting_sr.core.interfaces.event import IDENTIFIERS, TRIGGER
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.io.layouts.binder import branches_of, branches_of_all
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.errors import UsageError
from scouting_sr.schemas.layout import Layout, Section, SectionName

Synonyms = Mapping[str, frozenset[str]]
"""For each branch that can be read under several names, all of them."""

_ONLY_ONLINE = "Only online quantities may be inputs: a scouting stream has no others."

_NAMING_FIELDS = 3
"""A section's naming pattern, such as "Jet_*", is taken from this many of its first fields: usually pt, eta and phi."""


class _Level(IntEnum):
    """The levels at which an event is described, from the coarsest reconstruction to the generator's truth."""

    LEVEL_1 = 0
    TRIGGER = 1
    OFFLINE = 2
    GENERATOR = 3


_LEVEL_WORDS = {
    r"(?<![a-z])(gen(?!eric|eral)|truth|true(?![a-z])|mc_?particle)": _Level.GENERATOR,
    r"offline|(?<![a-z])(off|reco|ref)(?![a-z])|matched": _Level.OFFLINE,
    r"(?<![a-z])l1": _Level.LEVEL_1,
    r"hlt|scout|trig|online|(?<![a-z])tla(?![a-z])": _Level.TRIGGER,
}
"""Words in a branch's name that tell its level. The first match counts, so `hltjet_gen_pt` is a generator branch."""


@dataclass
class _OfflineNames:
    """What marks a branch as offline."""

    branches: set[str]
    """The branches that an offline section reads."""
    patterns: set[str]
    """Shell patterns of branches that are probably offline. The layout's `online_branches` overrules them."""
    predicted: set[str]
    """The branches that a section [NAME.predict] reads."""


def refuse_offline_inputs(
    declaration: ObjectType, layout: Layout, online: Binding, synonyms: Synonyms, *, same_file: bool
) -> None:
    """Raise UsageError if anything that selects an object or reaches its network is offline.

    A branch is offline if an offline section of the layout reads it, if it is named like that section's leading
    branches, or if it matches `offline_branches`. A branch with several names is offline if any of them is.

    Args:
        declaration: the object type.
        layout: the layout that `online` was made from.
        online: the binding to check.
        synonyms: the file's branches that have several names.
        same_file: whether online and offline objects are in one file. In separate files they may share branch names.
    """
    constants = layout.header.constants
    schema = declaration.online_tables()[declaration.anchor]
    expressions = online.tables[declaration.anchor].read
    required = [text for name, text in expressions.items() if name in schema and schema[name].required]
    collection_branches = branches_of_all(required, constants)
    _refuse_swapped_sections(declaration, layout, collection_branches)

    offline = _offline_names(layout, {"offline", *declaration.truth_tables()}, synonyms)
    # An offline expression may use the run number, which does not make that an offline branch.
    identifiers = [text for name, text in online.tables["event"].read.items() if name in IDENTIFIERS]
    offline.branches -= _all_names(branches_of_all(identifiers, constants), synonyms)
    _exempt_online_collection(offline, collection_branches, synonyms, same_file=same_file)
    if not same_file:  # The same name in the offline files is another branch.
        offline.predicted.clear()

    for table, field, text in _input_expressions(online):
        section = table
        if table == declaration.anchor and field in online.extras:
            section = f"{declaration.name}.extra"
        elif field in online.particle_extras:
            section = f"{table}.extra"
        for branch in branches_of(text, constants):
            cause = f"Layout {layout.name}: [{section}] {field} reads {branch}, an offline branch."
            if branch in offline.predicted:
                cause = f"Layout {layout.name}: {branch} is both to be predicted and an input, [{section}] {field}."
                raise UsageError(cause, "Only offline quantities can be predicted, and only online ones be inputs.")
            if branch in offline.branches:
                raise UsageError(cause, f"{_ONLY_ONLINE} Remove it.")
            declared_online = _any_name_matches(branch, layout.header.online_branches, synonyms)
            if _any_name_matches(branch, offline.patterns, synonyms) and not declared_online:
                override = f'If it is online, add online_branches = ["{branch}"] at the top.'
                raise UsageError(cause, f"{_ONLY_ONLINE} Remove it. {override}")


def _input_expressions(online: Binding) -> Iterator[tuple[str, str, str]]:
    """Yield the table, field and expression of all that a binding reads, except what is used only in training."""
    for table, bound in online.tables.items():
        for field, text in [*bound.read.items(), ("where", bound.where)]:
            training_only = table == "event" and (field in ("where", "weight") or field.startswith(TRIGGER))
            if text is not None and not training_only:
                yield table, field, text


def _exempt_online_collection(
    offline: _OfflineNames, collection_branches: list[str], synonyms: Synonyms, *, same_file: bool
) -> None:
    """Remove from `offline` what also matches the online collection's branches, and so cannot tell the two apart."""
    if not collection_branches:
        return
    ambiguous = [
        pattern
        for pattern in offline.patterns
        if all(_any_name_matches(branch, [pattern], synonyms) for branch in collection_branches)
    ]
    offline.patterns -= set(ambiguous)
    if not same_file:
        offline.branches -= _all_names(collection_branches, synonyms)
        offline.branches -= {branch for branch in offline.branches if _any_name_matches(branch, ambiguous, synonyms)}


def _refuse_swapped_sections(declaration: ObjectType, layout: Layout, collection_branches: list[str]) -> None:
    """Raise if the names say that the online objects are a later reconstruction than the offline ones.

    The other checks cannot see this, since they take the online collection's own names to be online.
    """
    if not collection_branches or declaration.anchor != "online":
        return
    branch = collection_branches[0]
    if _matches(branch, layout.header.online_branches):
        return
    override = f'If {branch} is what the trigger wrote, add online_branches = ["{branch}"] at the top.'
    online_level = _reconstruction_level(branch)
    if online_level == _Level.GENERATOR:
        cause = f"Layout {layout.name}: [{declaration.name}.online] reads {branch}, a generator branch."
        raise UsageError(cause, f"{_ONLY_ONLINE} {override}")
    for section in layout.find(declaration.name, "offline"):
        targets = [target for branches in _branches_by_field(section, layout) for target in branches]
        if targets and _reconstruction_level(targets[0]) < online_level:
            raise UsageError(
                f"Layout {layout.name}: [{declaration.name}.online] reads {branch}, and [{declaration.name}.offline] "
                f"reads {targets[0]}, a trigger's branch. The online and offline sections look swapped.",
                f"The trigger's objects go under online, and what they are corrected towards under offline. {override}",
            )


def _reconstruction_level(branch: str) -> _Level:
    """Guess from a branch's name how late in the chain it is made. A name that says nothing counts as offline."""
    snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", branch).lower()
    return next((level for words, level in _LEVEL_WORDS.items() if re.search(words, snake_case)), _Level.OFFLINE)


def _branches_by_field(section: Section, layout: Layout) -> list[list[str]]:
    """Return the branches of each field of a section. Its `where` is left out, since it may use online flags."""
    entries = [entry for name, entry in section.entries.items() if name.lower() != "where"]
    return [branches_of_all(entry.alternatives, layout.header.constants) for entry in entries]


def _offline_names(layout: Layout, offline_tables: set[str], synonyms: Synonyms) -> _OfflineNames:
    """Collect the offline branches and name patterns from the sections of these tables, for every object type."""
    offline = _OfflineNames(branches=set(), patterns=set(layout.header.offline_branches), predicted=set())
    for key, sections in layout.sections.items():
        if SectionName.parse(key).table == "predict":
            expressions = [text for section in sections for text in section.expressions]
            offline.predicted |= _all_names(branches_of_all(expressions, layout.header.constants), synonyms)
        if SectionName.parse(key).table not in offline_tables:
            continue
        for section in sections:
            by_field = _branches_by_field(section, layout)
            for branches in by_field:
                offline.branches |= _all_names(branches, synonyms)
            leading = [branches[0] for branches in by_field[:_NAMING_FIELDS] if branches]
            offline.patterns |= _common_patterns(leading)
            offline.patterns |= _common_patterns([_full_name(branch, synonyms) for branch in leading])
    return offline


def _common_patterns(names: list[str]) -> set[str]:
    """Return the patterns of the branches that are named like these, and of their counter: "Foo_*" and "nFoo"."""
    prefix = _common_prefix(names)
    suffix = _common_prefix([name[::-1] for name in names])[::-1]
    if len(set(names)) < 2 or len(prefix + suffix) < 2:
        return set()
    return {f"{escape(prefix)}*{escape(suffix)}", f"n{escape(prefix.rstrip('_'))}"}


def _common_prefix(names: list[str]) -> str:
    return os.path.commonprefix(names)  # noqa: RUF071 (names, not paths)


def _full_name(branch: str, synonyms: Synonyms) -> str:
    """Return that name of a branch which spells out the most of its parents."""
    return max(_all_names([branch], synonyms), key=lambda name: (name.count("."), name))


def _all_names(branches: Iterable[str], synonyms: Synonyms) -> set[str]:
    return {name for branch in branches for name in synonyms.get(branch, (branch,))}


def _any_name_matches(branch: str, patterns: Collection[str], synonyms: Synonyms) -> bool:
    return any(_matches(name, patterns) for name in _all_names([branch], synonyms))


def _matches(branch: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(branch, pattern) for pattern in patterns)
