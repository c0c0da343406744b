"""The parts of the docs that come from the code. `make docs` brings them up to date."""

import re
from pathlib import Path

import scouting_sr as sr
from scouting_sr.schemas import limits
from support.reference import api_reference

DOCS = Path(__file__).parents[2] / "docs"


def markdown(rows):
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def fields():
    names = [d.name for plugin in sr.list_plugins() if plugin.origin.startswith("scouting-sr ") for d in plugin.types]
    own, shared = {}, {}
    for name in names:
        for section in sr.field_tables(name):
            tables = own if "." in section.title else shared
            tables.setdefault(section.title, f"## {section.title}\n\n{markdown(section.table)}")
    return "\n\n".join([*own.values(), *shared.values()])


def configuration():
    rows = [["Key", "Default", "Meaning"]]
    for key, info in sr.Config.model_fields.items():
        inner = getattr(info.annotation, "model_fields", None)
        settings = {f"{key}.{name}": field for name, field in inner.items()} if inner else {key: info}
        rows += [
            [
                f"`{name}`",
                "" if field.default is None or field.default_factory else str(field.default),
                field.description,
            ]
            for name, field in settings.items()
        ]
    return markdown(rows)


def limit_table():
    rows = {
        "Rows of one collection in one event": f"{limits.ROWS_PER_EVENT:,}",
        "Objects in one event": f"{limits.OBJECTS_PER_EVENT:,}",
        "Particles in a cloud": f"{limits.CLOUD_SIZE}",
        "Targets": f"{limits.TARGETS}",
        "Trigger paths": f"{limits.TRIGGERS}",
        "An expression": f"{limits.EXPRESSION_LENGTH:,} characters, nested {limits.EXPRESSION_DEPTH} deep",
        "A configuration or layout file": f"{limits.TEXT_BYTES >> 20} MiB",
        "A file list or golden JSON": f"{limits.LIST_BYTES >> 20} MiB",
    }
    return markdown([["What", "Limit"], *rows.items()])


def refreshed(page):
    parts = {"fields": fields, "configuration": configuration, "limits": limit_table, "api": api_reference}
    pattern = r"(?s)(<!-- generated: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(pattern, lambda match: f"{match[1]}{parts[match[2]]()}\n{match[3]}", page.read_text())


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(refreshed(path))
