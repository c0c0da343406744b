"""A model as one ONNX graph, from raw online columns to physical outputs."""

import logging
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from scouting_sr.core.interfaces.tables import OBJECTS, Batch, Columns, Table, offsets_of
from scouting_sr.core.model.model import Model
from scouting_sr.core.model.storage import flatten, unflatten
from scouting_sr.core.nn.inference import agree
from scouting_sr.schemas.errors import DataError

OPSET = 18
EXTRAS = ("onnx", "onnxscript", "onnxruntime")


class _Graph(nn.Module):
    def __init__(self, model: Model, names: list[str]) -> None:
        super().__init__()
        self.module, self._model, self._names = model.predictor.module, [model], names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        (model,) = self._model
        outputs = model.predictor(
            unflatten(dict(zip(self._names, inputs, strict=True)), model.predictor, model.manifest.parents)
        )
        return tuple(outputs[name].clone() for name in output_names(model))


def output_names(model: Model) -> list[str]:
    return [*model.predictor.outputs, "flags"]


def to_onnx(model: Model) -> bytes:
    example = list(trial_batches(model))[-1]
    arrays = flatten(example)
    rows = {name: torch.export.Dim(name) for name in example.inputs}
    shapes = [
        {0: rows[table.parent or OBJECTS] + 1 if key == f"{name}_offsets" else rows[name]}
        for name, table in example.inputs.items()
        for key in flatten(Batch({name: table}))
    ]
    chatter = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in chatter]
    try:
        for logger in chatter:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Graph(model, list(arrays)).eval(),
                tuple(torch.tensor(array) for array in arrays.values()),
                input_names=list(arrays),
                output_names=output_names(model),
                dynamic_shapes=(tuple(shapes),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    finally:
        for logger, level in zip(chatter, levels, strict=True):
            logger.setLevel(level)
    assert program is not None
    proto = program.model_proto
    for item in [*proto.graph.node, *proto.graph.value_info, *proto.graph.input, *proto.graph.output, proto.graph]:
        del item.metadata_props[:]  # Stack traces, with this machine's paths.
    _give_top_k_spare_rows(proto.graph)
    proto.metadata_props.add(key="model_hash", value=model.hash)
    return bytes(proto.SerializeToString())


def _give_top_k_spare_rows(graph: Any) -> None:
    """Add a row to the input of each TopK, which is also how ONNX sorts, and take it off the results.

    The TopK of onnxruntime 1.20 and 1.22 kills the process if it gets no rows, as for a cloud of no tracks. Mending
    the graph covers a plugin's own network too.
    """
    from onnx import helper, numpy_helper

    def constant(name: str, values: list[int]) -> str:
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in (*graph.input, *graph.value_info)}
    nodes = []
    for node in graph.node:
        rank = max(ranks.get(name, 0) for name in (*node.input[:1], *node.output)) if node.op_type == "TopK" else 0
        if rank < 2:
            nodes.append(node)
            continue
        sorted_axis = next((item.i for item in node.attribute if item.name == "axis"), -1) % rank
        row_axes = [axis for axis in range(rank) if axis != sorted_axis]
        prefix = f"{node.output[0]}.spare_row"
        pads = constant(f"{prefix}.pads", [0] * rank + [int(axis in row_axes) for axis in range(rank)])
        starts = constant(f"{prefix}.starts", [0] * len(row_axes))
        ends = constant(f"{prefix}.ends", [-1] * len(row_axes))
        axes = constant(f"{prefix}.axes", row_axes)

        nodes += [helper.make_node("Pad", [node.input[0], pads], [prefix]), node]
        node.input[0] = prefix
        for position, result in enumerate(list(node.output)):
            node.output[position] = f"{prefix}.result{position}"
            nodes.append(helper.make_node("Slice", [node.output[position], starts, ends, axes], [result]))
    del graph.node[:]
    graph.node.extend(nodes)


def trial_batches(model: Model) -> Iterator[Batch]:
    """The reference objects with the cloud sizes that break exported graphs, alone and together."""
    reference, _ = model.reference()
    k, rng = model.manifest.config.network.neighbours, np.random.default_rng(0)
    sizes = [0, 1, k - 1, k, k + 1, k + 2, 80]
    yield reference
    for counts in [*([size] for size in sizes), [0] * len(sizes), sizes]:
        batch = reference.take(np.arange(len(counts)) % len(reference))
        tables = dict(batch.inputs)
        for name, table in reference.inputs.items():
            # Tables with children of their own keep their rows.
            if table.parent == OBJECTS and table.size and name not in model.manifest.parents.values():
                rows = rng.integers(table.size, size=sum(counts))
                tables[name] = Table(
                    {key: column[rows] for key, column in table.columns.items()}, offsets_of(np.array(counts)), OBJECTS
                )
        yield Batch(tables)


def check_onnx(model: Model, graph: bytes) -> list[tuple[Columns, Columns]]:
    """Run the trial batches in onnxruntime. Returns their inputs with the model's own outputs, if the two agree."""
    import onnxruntime

    session: Any = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    trials, apart = [], []
    for batch in trial_batches(model):
        expected = model.predict(batch)
        found = dict(zip(output_names(model), session.run(None, flatten(batch)), strict=True))
        apart.append(model.predictor.disagreement(found, expected))
        apart.append(np.full(np.count_nonzero(found["flags"] != expected["flags"]), np.inf))
        trials.append((flatten(batch), expected))
    if not agree(np.concatenate(apart)):
        raise DataError(
            f"In onnxruntime {onnxruntime.__version__} the exported graph differs from the model, by up to "
            f"{np.concatenate(apart).max():.2g} of a target's spread. Nothing was written.",
            "Check that the plugin's own transforms use only operations that ONNX has, and update onnxruntime.",
        )
    return trials
