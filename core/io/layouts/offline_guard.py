"""Refusing inputs that read an offline branch."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from glob import escape

from scouting_sr.core.interfaces.event import IDENTIFIERS, TRIGGER
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.io.layouts.binder import branches_of
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.errors import UsageError
from scouting_sr.schemas.layout import Layout

_LEVEL_1, _TRIGGER, _OFFLINE, _GENERATOR = range(4)
_LEVELS = {
    r"(?<![a-z])(gen(?!eric|eral)|truth|true(?![a-z])|mc_?particle)": _GENERATOR,
    r"offline|(?<![a-z])(off|reco|ref)(?![a-z])|matched": _OFFLINE,
    r"(?<![a-z])l1": _LEVEL_1,
    r"hlt|scout|trig|online|(?<![a-z])tla(?![a-z])": _TRIGGER,
}
"""Words in a branch's name, and what each says of it. The first that is found counts: `hltjet_gen_pt` is true."""


Synonyms = Mapping[str, frozenset[str]]


def refuse_offline_inputs(
    declaration: ObjectType, layout: Layout, online: Binding, synonyms: Synonyms, *, same_file: bool
) -> None:
    """Raise if anything that selects an object or reaches its network is offline.

    A branch is offline if an offline section of the layout reads it, if it is named like that section's leading
    branches, or if it matches `offline_branches`. A name pattern that the online collection itself matches says
    nothing, and is ignored. A branch that has several names, which `synonyms` gives, is judged by all of them.
    """
    constants = layout.header.constants
    schema = declaration.online_tables()[declaration.anchor]
    anchor = online.tables[declaration.anchor].read
    own = [
        branch
        for name in anchor
        if name in schema and schema[name].required
        for branch in branches_of(anchor[name], constants)
    ]
    _refuse_swapped_sections(declaration, layout, own)
    mapped, patterns = _offline(layout, {"offline", *declaration.truth_tables()}, synonyms)
    # An offline expression may use online context, such as the run number or a shared selection flag.
    identity = online.tables["event"].read
    identifying = [b for name in IDENTIFIERS if name in identity for b in branches_of(identity[name], constants)]
    mapped -= _all_names(identifying, synonyms)
    own_patterns = [p for p in patterns if own and all(_any_name_matches(branch, [p], synonyms) for branch in own)]
    patterns -= set(own_patterns)
    if not same_file:
        mapped -= _all_names(own, synonyms)
        mapped = {branch for branch in mapped if not _any_name_matches(branch, own_patterns, synonyms)}
    for table, bound in online.tables.items():
        for name, text in [*bound.read.items(), ("where", bound.where)]:
            if text is None or (table == "event" and (name in ("where", "weight") or name.startswith(TRIGGER))):
                continue
            for branch in branches_of(text, constants):
                declared = _any_name_matches(branch, layout.header.online_branches, synonyms)
                if branch in mapped or (_any_name_matches(branch, patterns, synonyms) and not declared):
                    section = f"{declaration.name}.extra" if name in online.extras else table
                    raise UsageError(
                        f"Layout {layout.name}: [{section}] {name} reads {branch}, an offline branch.",
                        "Only online quantities may be inputs: a scouting stream has no others. Remove it."
                        + (
                            ""
                            if branch in mapped
                            else f' If it is online, add online_branches = ["{branch}"] at the top.'
                        ),
                    )


def _refuse_swapped_sections(declaration: ObjectType, layout: Layout, online: list[str]) -> None:
    """Raise if the names say that the online objects are a later reconstruction than the offline ones.

    The other checks cannot see this, since they take the online collection's own names to be online.
    """
    if not online or declaration.anchor != "online" or _matches(online[0], layout.header.online_branches):
        return
    branch = online[0]
    override = f'If {branch} is what the trigger wrote, add online_branches = ["{branch}"] at the top.'
    if _reconstruction_level(branch) == _GENERATOR:
        cause = f"Layout {layout.name}: [{declaration.name}.online] reads {branch}, a generator branch."
        raise UsageError(cause, f"Only online quantities may be inputs: a scouting stream has no others. {override}")
    for section in layout.find(declaration.name, "offline"):
        texts = [
            text for name, entry in section.entries.items() if name.lower() != "where" for text in entry.alternatives
        ]
        targets = [name for text in texts for name in branches_of(text, layout.header.constants)]
        if targets and _reconstruction_level(targets[0]) < min(_reconstruction_level(branch), _OFFLINE):
            raise UsageError(
                f"Layout {layout.name}: [{declaration.name}.online] reads {branch}, and [{declaration.name}.offline] "
                f"reads {targets[0]}, a trigger's branch. The online and offline sections look swapped.",
                f"The trigger's objects go under online, and what they are corrected towards under offline. {override}",
            )


def _reconstruction_level(branch: str) -> int:
    """Guess from a branch's name how late in the chain it is made. A name that says nothing counts as offline."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", branch).lower()
    return next((level for pattern, level in _LEVELS.items() if re.search(pattern, words)), _OFFLINE)


def _offline(layout: Layout, tables: set[str], synonyms: Synonyms) -> tuple[set[str], set[str]]:
    """The branches that offline fields read, and the patterns of offline names."""
    mapped: set[str] = set()
    patterns = set(layout.header.offline_branches)
    for key, sections in layout.sections.items():
        for section in sections if key.rpartition(".")[2] in tables else ():
            fields = [
                [branch for text in entry.alternatives for branch in branches_of(text, layout.header.constants)]
                for name, entry in section.entries.items()
                if name.lower() != "where"
            ]
            mapped.update(branch for branches in fields for branch in branches)
            leading = [branches[0] for branches in fields[:3] if branches]
            qualified = [max(_all_names([branch], synonyms), key=lambda n: (n.count("."), n)) for branch in leading]
            patterns |= _common_patterns(leading) | _common_patterns(qualified)
    return _all_names(mapped, synonyms), patterns


def _common_patterns(names: list[str]) -> set[str]:
    """Return the patterns of the branches that are named like these, and of their counter."""
    prefix = _shared_start(names)
    suffix = _shared_start([name[::-1] for name in names])[::-1]
    if len(set(names)) < 2 or len(prefix + suffix) < 2:
        return set()
    return {f"{escape(prefix)}*{escape(suffix)}", f"n{escape(prefix.rstrip('_'))}"}


def _all_names(branches: Iterable[str], synonyms: Synonyms) -> set[str]:
    return {name for branch in branches for name in synonyms.get(branch, (branch,))}


def _any_name_matches(branch: str, patterns: Collection[str], synonyms: Synonyms) -> bool:
    return any(_matches(name, patterns) for name in _all_names([branch], synonyms))


def _shared_start(names: list[str]) -> str:
    return os.path.commonprefix(names)  # noqa: RUF071 (names, not paths)


def _matches(branch: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(branch, pattern) for pattern in patterns)
