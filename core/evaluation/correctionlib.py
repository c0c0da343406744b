"""Write binned numbers in the JSON format of the correctionlib package, schema version 2.

correctionlib is the format in which CMS distributes scale factors. Here it carries a model's scale uncertainties and
the binned ratios of its report.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from scouting_sr.core.interfaces.tables import Array


def binned_correction(
    name: str, description: str, selector: str, axes: Mapping[str, Sequence[float]], tables: Mapping[str, Array]
) -> dict[str, Any]:
    """Return a correction that looks a number up in one of several tables.

    A user evaluates it with the name of a table, followed by a value for each axis. A value beyond an axis gets
    the number of the nearest bin.

    Args:
        name: the key of the correction in its file.
        description: what its numbers are.
        selector: the name of the input that chooses the table, such as "variation".
        axes: the bin edges of each axis.
        tables: for each value of the selector, one number per bin. The last axis varies fastest.
    """
    binning = {
        "nodetype": "multibinning",
        "inputs": list(axes),
        "edges": [list(edges) for edges in axes.values()],
        "flow": "clamp",
    }
    selector_input = {"name": selector, "type": "string", "description": ", ".join(tables)}
    axis_inputs = [{"name": axis, "type": "real"} for axis in axes]
    content = [{"key": key, "value": binning | {"content": table.ravel().tolist()}} for key, table in tables.items()]
    return {
        "name": name,
        "description": description,
        "version": 1,
        "inputs": [selector_input, *axis_inputs],
        "output": {"name": name, "type": "real"},
        "data": {"nodetype": "category", "input": selector, "content": content},
    }


def correction_set(description: str, *corrections: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a file that holds these corrections."""
    return {"schema_version": 2, "description": description, "corrections": list(corrections)}
