"""A classifier for a trigger: as the JSON that LHCb's Allen reads, and as a C++ header."""

import json
import re
from typing import Any

import jinja2
import numpy as np

from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.tasks.classification.classifier import Classifier
from scouting_sr.core.tasks.classification.fitted import written


def exports(name: str, predictor: Predictor) -> dict[str, bytes]:
    assert isinstance(predictor, Classifier)
    fitted, network = predictor.fitted, predictor.network
    layers = [(w[0].tolist(), b[0, :, 0].tolist()) for w, b in zip(network.weights, network.biases, strict=True)]
    constraints = network.monotone[0].int().tolist()
    columns = [written(column, predictor.schema[column].input) for column in fitted.columns]
    allen = {
        **{
            f"sigmanet.nn.{2 * number}.{kind}": values
            for number, layer in enumerate(layers)
            for kind, values in zip(("weight", "bias"), layer, strict=True)
        },
        "sigmanet.sigma": [fitted.lipschitz],
        "nominal_cut": fitted.threshold,
        "n_features": len(columns),
        "constraints": constraints,
        "rescale_min": fitted.low,
        "rescale_max": fitted.high,
        "input_names": columns,
        "format_version": 1,
    }
    loader = jinja2.PackageLoader("scouting_sr.core.tasks.classification")
    environment = jinja2.Environment(loader=loader, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    environment.filters["number"] = _literal
    header = environment.get_template("header.txt").render(
        name=name,
        columns=[re.sub(r"[^\w ,.=()+-]", "_", column, flags=re.ASCII) for column in columns],
        layers=layers,
        tilt=[c * (fitted.lipschitz or 0) for c in constraints],
        **fitted.model_dump(include={"low", "high", "threshold"}),
    )
    return {"allen.json": json.dumps(allen, indent=1).encode(), f"{name}.h": header.encode()}


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return "{" + ", ".join(map(_literal, value)) + "}"
    return f"{np.float32(value)!s}f"
