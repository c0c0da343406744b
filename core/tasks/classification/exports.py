"""Write a trained classifier for a trigger: as JSON for LHCb's Allen framework, and as a C++ header.

`Classification.exports` calls this. Both files hold the same numbers: the weights, the rescaling of the inputs and the
threshold. The keys of the JSON are those that Allen expects, where "sigma" is the Lipschitz constant. The header is
filled in from `templates/header.txt`.
"""

import json
import re
from typing import Any

import jinja2
import numpy as np

from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.tasks.classification.classifier import Classifier

_UNSAFE_IN_COMMENT = re.compile(r"[^\w ,.=()+-]", flags=re.ASCII)
"""Characters that are replaced in the names of inputs. Those names can come from a user's file, and must not be able
to end the C++ comment that lists them."""


def exports(name: str, predictor: Predictor) -> dict[str, bytes]:
    """Return the two files by their names. `name` is that of the object type."""
    assert isinstance(predictor, Classifier)
    return {"allen.json": _allen_json(predictor).encode(), f"{name}.h": _cpp_header(name, predictor).encode()}


def _allen_json(classifier: Classifier) -> str:
    fitted = classifier.fitted
    document: dict[str, Any] = {}
    for number, (weight, bias) in enumerate(_layers(classifier)):
        # The layers are numbered 0, 2, 4, ..., because the activations between them count as the odd ones.
        document[f"sigmanet.nn.{2 * number}.weight"] = weight
        document[f"sigmanet.nn.{2 * number}.bias"] = bias
    document |= {
        "sigmanet.sigma": [fitted.lipschitz],
        "nominal_cut": fitted.threshold,
        "n_features": len(fitted.columns),
        "constraints": _monotone_signs(classifier),
        "rescale_min": fitted.low,
        "rescale_max": fitted.high,
        "input_names": _input_formulas(classifier),
        "format_version": 1,
    }
    return json.dumps(document, indent=1)


def _cpp_header(name: str, classifier: Classifier) -> str:
    fitted = classifier.fitted
    loader = jinja2.PackageLoader("scouting_sr.core.tasks.classification")
    environment = jinja2.Environment(loader=loader, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    environment.filters["number"] = _cpp_literal
    return environment.get_template("header.txt").render(
        name=name,
        columns=[_UNSAFE_IN_COMMENT.sub("_", formula) for formula in _input_formulas(classifier)],
        layers=_layers(classifier),
        # Each input times its "tilt" is added to the logit. That term makes the score monotone in the input.
        tilt=[sign * (fitted.lipschitz or 0) for sign in _monotone_signs(classifier)],
        low=fitted.low,
        high=fitted.high,
        threshold=fitted.threshold,
    )


def _layers(classifier: Classifier) -> list[tuple[list[list[float]], list[float]]]:
    """Return each layer's weights, as (outputs, inputs), and its biases."""
    network = classifier.network
    # The first axis counts the candidate networks, of which only one is left after training.
    layers = zip(network.weights, network.biases, strict=True)
    return [(weight[0].tolist(), bias[0, :, 0].tolist()) for weight, bias in layers]


def _monotone_signs(classifier: Classifier) -> list[int]:
    """Return for each column 1 or -1 if the score can only rise or only fall along it, and otherwise 0."""
    return classifier.network.monotone[0].int().tolist()


def _input_formulas(classifier: Classifier) -> list[str]:
    return [classifier.input_fields.formula(name) for name in classifier.fitted.columns]


def _cpp_literal(value: Any) -> str:
    """Return a number as a C++ float, or nested lists of numbers in braces."""
    if isinstance(value, list):
        return "{" + ", ".join(map(_cpp_literal, value)) + "}"
    return f"{np.float32(value)!s}f"
