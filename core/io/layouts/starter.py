"""A first layout for an unknown file, guessed from its branch names."""

import json
import re
from collections.abc import Collection

from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.schemas.fields import Schema

_ONLINE = r"hlt|scout|trig|online|l1|(^|_)(on|h)|_on$"
_OFFLINE = r"off|reco|(^|_)o(?!n)"
_TRUTH = r"gen|true|truth|mc"
_HINTS = {"candidates": r"cand|part|pf", "tracks": r"tr(ac)?k"}
_EVENT = {
    "run": r"run_?(n(um(ber)?|o|r|b)?|id)?",
    "lumi": r"(lumi(nosity)?_?(block|sec(tion)?)?|ls|lb)",
    "number": r"(event|evt)_?(n(um(ber)?|o|r|b)?|id)?",
    "rho": r".*(hlt|scout|trig|online).*rho.*|rho.*(hlt|online)",
}
_ALIASES = {"mass": ["m"], "energy": ["e"], "pdgid": ["pdg", "id"], "charge": ["q"]}

Group = tuple[str, str]
"""What comes before and after the field's name in the branches of one collection."""


def starter_layout(declaration: ObjectType, tree: str | None, branches: Collection[str]) -> str:
    folded = {name.lower(): name for name in sorted(branches)}
    lines = [f"tree = {json.dumps(tree)}"] if tree else []
    lines += ["[event]"]
    for field, pattern in _EVENT.items():
        found = next((name for low, name in folded.items() if re.fullmatch(pattern, low)), None)
        lines.append(_line(field, found))
    tables = declaration.online_tables() | declaration.truth_tables()
    groups = _groups(folded, tables[declaration.anchor])
    free = [group for group in groups if not re.search(_TRUTH, "".join(group))]
    for table, pattern in _HINTS.items():
        hinted = [g for g in free if re.search(pattern, "".join(g)) and declaration.name[:3] not in "".join(g)]
        free = [group for group in free if group not in hinted]
        online = [group for group in hinted if re.search(_ONLINE, "".join(group))]
        if online and table in tables:
            lines += [f"[{table}]", *_fields(tables[table], online[0], folded)]
    named = [group for group in free if declaration.name[:3] in "".join(group)]
    for table, like, unlike in ((declaration.anchor, _ONLINE, _OFFLINE), ("offline", _OFFLINE, _ONLINE)):
        if table not in tables:
            continue
        pool = [group for group in named if group in free] or (free if not named else [])
        best = max(pool, key=lambda g: _has(like, g) - _has(unlike, g), default=None)
        free = [group for group in free if group != best]
        lines += [f"[{declaration.name}.{table}]", *_fields(tables[table], best, folded)]
    needed = [*(declaration.build.needs(()) if declaration.build else ()), *declaration.truth_tables()]
    for table in (table for table in dict.fromkeys(needed) if table not in (declaration.anchor, "offline")):
        fitting = _groups(folded, tables[table])
        best = max(fitting, key=lambda g: _has(table[:3], g) - len("".join(g)) / 100, default=None)
        lines += [f"[{declaration.name}.{table}]", *_fields(tables[table], best, folded)]
    leading = [folded[f"{before}{_lead(tables[declaration.anchor])}{after}"] for before, after in groups]
    shown = leading[:30] or sorted(branches)[:30]
    lines.append(f"# {'Collections' if leading else 'Branches'} in the file: {json.dumps(shown)}")
    lines.append('# sr schema gives the units. Convert others in place: pt = "name / 1000".')
    return "\n".join(lines)


def _has(pattern: str, group: Group) -> int:
    return re.search(pattern, "".join(group)) is not None


def _required(schema: Schema) -> list[str]:
    return [name.lower() for name, spec in schema.items() if spec.required and not spec.formula]


def _lead(schema: Schema) -> str:
    return _required(schema)[0]


def _groups(folded: Collection[str], schema: Schema) -> list[Group]:
    """The name patterns under which every required field has a branch."""
    found = [(name[: m.start()], name[m.end() :]) for name in folded for m in re.finditer(_lead(schema), name)]
    groups = [
        (before, after) for before, after in found if all(before + n + after in folded for n in _required(schema))
    ]
    # A list's length is often stored under its own name, after an n.
    return [(before, after) for before, after in groups if not (before[:1] == "n" and (before[1:], after) in groups)]


def _fields(schema: Schema, group: Group | None, folded: dict[str, str]) -> list[str]:
    lines = []
    for name in schema:
        spellings = (
            [f"{group[0]}{n}{group[1]}" for n in [name.lower(), *_ALIASES.get(name.lower(), [])]] if group else []
        )
        found = next((folded[spelling] for spelling in spellings if spelling in folded), None)
        if found or name.lower() in _required(schema):
            lines.append(_line(name, found))
    return lines


def _line(field: str, branch: str | None) -> str:
    if branch is None:
        return f'# {field} = "..."'
    plain = re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", branch, re.ASCII)
    return f"{field} = {json.dumps(branch if plain else f'`{branch}`')}"
