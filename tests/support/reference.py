"""The API reference, made from the docstrings of the public names. griffe reads them without importing anything."""

import ast
import functools
import re
from typing import NamedTuple

import griffe

from support.files import PROJECT

TOOLKITS = ("networks", "review", "simulation")
CHAPTERS = {
    "Commands and their results": ("core.commands", "core.model", "schemas.config", "schemas.validation"),
    "Errors": ("schemas.errors",),
    "Declaring an object type": ("schemas", "core.interfaces.object_type", "core.interfaces.registry"),
    "Tables": ("core.interfaces.tables", "core.expressions"),
    "Interfaces of parts and tasks": ("core.interfaces",),
    "Built-in parts": ("core",),
}
"""Each name goes into the first chapter that lists its module."""


class PublicName(NamedTuple):
    path: str
    chapter: str
    definition: griffe.Object

    @property
    def docstring(self):
        return self.definition.docstring.value if self.definition.docstring else ""


@functools.cache
def _module(name):
    path = PROJECT.joinpath(*name.split(".")).with_suffix(".py")
    return griffe.visit(name.rpartition(".")[2], path, path.read_text())


def _definition(module, name):
    """Follow imports to where a name is defined."""
    member = _module(module).members[name]
    if member.is_alias:
        home, _, original = member.target_path.removeprefix("scouting_sr.").rpartition(".")
        return _definition(home, original)
    return member


def public_names():
    for node in ast.parse((PROJECT / "__init__.pyi").read_text()).body:
        for name in (alias.name for alias in node.names):
            if name in TOOLKITS:
                toolkit = f"core.toolkits.{name}"
                for member in _module(toolkit).exports:
                    yield PublicName(f"sr.{name}.{member}", f"`sr.{name}`", _definition(toolkit, str(member)))
            elif name != "__version__":
                chapter = next(title for title, modules in CHAPTERS.items() if node.module.startswith(modules))
                yield PublicName(f"sr.{name}", chapter, _definition(node.module, name))


def _signature(function):
    written, keywords_started = [], False
    for parameter in function.parameters:
        if parameter.name in ("self", "cls"):
            continue
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(parameter.kind.value, "")
        if parameter.kind.value == "keyword-only" and not keywords_started:
            written.append("*")
        keywords_started |= parameter.kind.value in ("keyword-only", "variadic positional")
        default = "" if parameter.default is None or stars else f"={parameter.default}"
        written.append(f"{stars}{parameter.name}{default}")
    return f"({', '.join(written)})"


def _markdown(docstring):
    """Turn the sections of a Google-style docstring into lists, and its examples into code blocks."""
    paragraphs = []
    for paragraph in docstring.split("\n\n"):
        heading, _, body = paragraph.partition("\n")
        if ">>> " in paragraph:
            example = paragraph[paragraph.index(">>> ") :]
            indent = re.search(r"( *)>>> ", paragraph)[1]
            paragraphs.append("~~~pycon\n" + example.replace(f"\n{indent}", "\n") + "\n~~~")
        elif heading in ("Args:", "Attributes:", "Raises:"):
            items = re.sub(r"(?m)^    (\S[^:\n]*): ", r"- `\1`: ", re.sub(r"\n {8,}", " ", body))
            paragraphs.append(f"Raises:\n\n{items}" if heading == "Raises:" else items)
        elif heading in ("Returns:", "Yields:"):
            paragraphs.append(" ".join(paragraph.split()))
        else:
            paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def _entry(path, definition, level):
    callable_part = definition.members.get("__init__") if definition.is_class else definition
    signature = _signature(callable_part) if callable_part is not None and callable_part.is_function else ""
    yield f"{'#' * level} `{path}{signature}`"
    yield _markdown(definition.docstring.value) if definition.docstring else ""
    members = [member for name, member in definition.members.items() if not name.startswith("_") and member.docstring]
    attributes = [
        f"- `{member.name}`: {' '.join(member.docstring.value.split())}" for member in members if member.is_attribute
    ]
    if attributes:
        yield "\n".join(attributes)
    for method in members:
        if method.is_function:
            yield from _entry(f"{definition.name}.{method.name}", method, level + 1)


def api_reference():
    names = sorted(public_names(), key=lambda name: name.path.lower())
    blocks = []
    for chapter in [*CHAPTERS, *(f"`sr.{toolkit}`" for toolkit in TOOLKITS)]:
        blocks.append(f"## {chapter}")
        for name in names:
            if name.chapter == chapter:
                blocks += _entry(name.path, name.definition, 3)
    return "\n\n".join(blocks)
