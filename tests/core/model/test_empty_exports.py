"""An exported graph runs on no particles and on no objects, also in the onnxruntime that `make test-oldest` has."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime

import scouting_sr as sr
from support.files import PROJECT

RELEASED = PROJECT / "tests" / "data" / "format1" / "all_types" / "models"


def test_no_top_k_is_left_without_rows():
    """Zero rows kill onnxruntime 1.20 and 1.22. Later versions survive them, so the test looks at the rows itself."""
    path = sr.export(shutil.copytree(RELEASED / "jet_paper", "run"), "onnx")
    graph = onnx.load(path)
    searched = [node.input[0] for node in graph.graph.node if node.op_type == "TopK"]
    assert searched
    graph.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in searched)
    session = onnxruntime.InferenceSession(graph.SerializeToString())

    types = {
        item["name"]: item["dtype"] for item in json.loads(path.with_name("description.json").read_text())["inputs"]
    }
    reference = json.loads(path.with_name("reference.json").read_text())["cases"][0]["inputs"]
    for objects in (2, 0):
        inputs = {}
        for name, dtype in types.items():
            rows = objects if name.startswith("objects_") else 0
            values = [0] * (objects + 1) if name.endswith("_offsets") else reference[name][:rows]
            inputs[name] = np.array(values, float).astype(dtype)
        pt, *distances = session.run(["pt", *searched], inputs)
        assert pt.shape == (objects,)
        assert np.isfinite(pt).all()
        assert all(len(matrix) > 0 for matrix in distances)
