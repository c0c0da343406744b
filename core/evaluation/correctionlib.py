"""Binned numbers as correctionlib's JSON, schema version 2."""

from collections.abc import Mapping, Sequence
from typing import Any

from scouting_sr.core.interfaces.tables import Array


def binned(
    name: str, meaning: str, choice: str, axes: Mapping[str, Sequence[float]], tables: Mapping[str, Array]
) -> dict[str, Any]:
    """A correction that takes the name of a table, then the axes. Beyond the outer edges it keeps the outer bins."""
    grid = {
        "nodetype": "multibinning",
        "inputs": list(axes),
        "edges": [list(e) for e in axes.values()],
        "flow": "clamp",
    }
    return {
        "name": name,
        "description": meaning,
        "version": 1,
        "inputs": [
            {"name": choice, "type": "string", "description": ", ".join(tables)},
            *({"name": axis, "type": "real"} for axis in axes),
        ],
        "output": {"name": name, "type": "real"},
        "data": {
            "nodetype": "category",
            "input": choice,
            "content": [{"key": key, "value": grid | {"content": t.ravel().tolist()}} for key, t in tables.items()],
        },
    }


def document(description: str, *corrections: dict[str, Any]) -> dict[str, Any]:
    return {"schema_version": 2, "description": description, "corrections": list(corrections)}
