"""Converting a model to one ONNX graph, from raw online columns to physical outputs, and checking that graph.

`sr export` and `sr plugin check` call `to_onnx` and `check_onnx`. The predictor is the model's network with its input
scaling and calibration. It takes tables: the objects, and their clouds (the particles of each object). The graph takes
the same as flat arrays, with offsets that say which particles belong to which object. The test inputs are made from the
reference objects, a few synthetic ones that every model stores.
"""

import logging
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.fx.config
from torch import Tensor, nn

from scouting_sr.core.interfaces.tables import OBJECTS, Batch, Columns, Table, offsets_of
from scouting_sr.core.model.model import Model
from scouting_sr.core.model.storage import flatten, unflatten
from scouting_sr.core.nn.inference import agree
from scouting_sr.schemas.errors import DataError, UsageError

OPSET = 18
"""The version of the ONNX operator set that the graph uses."""
EXTRAS = ("onnx", "onnxscript", "onnxruntime")
"""The optional packages that exporting needs."""

_EXPORTER_LOGGERS = ("torch.onnx", "onnxscript", "onnx_ir")
_LARGE_CLOUD = 80
"""The number of particles in the test of a large cloud."""


class _FlatPredictor(nn.Module):
    """A predictor that takes and returns plain tensors, as ONNX needs, in place of tables."""

    def __init__(self, model: Model, input_names: list[str]) -> None:
        super().__init__()
        self.module = model.predictor.module  # Makes the weights known to the exporter.
        self._model = model
        self._input_names = input_names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        arrays = dict(zip(self._input_names, inputs, strict=True))
        predictor = self._model.predictor
        outputs = predictor(unflatten(arrays, predictor, self._model.manifest.parents))
        return tuple(outputs[name].clone() for name in _output_names(self._model))


def _output_names(model: Model) -> list[str]:
    return [*model.predictor.outputs, "flags"]


def to_onnx(model: Model) -> bytes:
    """Return the content of the model's ONNX file. The graph takes any number of objects and particles."""
    # The last batch has clouds of all sizes, so the exporter cannot take any size for a constant.
    *_, example = _test_batches(model)
    arrays = flatten(example)
    with _quiet_exporter(), _without_stack_traces(), _explaining_failure(model):
        program = torch.onnx.export(
            _FlatPredictor(model, list(arrays)).eval(),
            tuple(torch.tensor(array) for array in arrays.values()),
            input_names=list(arrays),
            output_names=_output_names(model),
            dynamic_shapes=(_dynamic_shapes(example),),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    _remove_stack_traces(proto.graph)
    _pad_top_k_inputs(proto.graph)
    proto.metadata_props.add(key="model_hash", value=model.hash)
    return bytes(proto.SerializeToString())


def _dynamic_shapes(example: Batch) -> tuple[dict[int, Any], ...]:
    """Return the symbolic length of each input: its table's rows or, for offsets, one more than the parent's."""
    n_rows = {name: torch.export.Dim(name) for name in example.inputs}
    shapes = []
    for name, table in example.inputs.items():
        for input_name in flatten(Batch({name: table})):
            is_offsets = input_name == f"{name}_offsets"
            length = n_rows[table.parent or OBJECTS] + 1 if is_offsets else n_rows[name]
            shapes.append({0: length})
    return tuple(shapes)


@contextmanager
def _explaining_failure(model: Model) -> Iterator[None]:
    """Turn the exporter's long report on an operation that it cannot translate into a short message."""
    try:
        yield
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UsageError(
            f"The model in {model.folder} uses an operation that cannot be exported to ONNX: {reason}",
            "Use it with sr apply or sr.load, or replace that operation in its backbone or plugin and train again.",
        ) from error


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Silence the exporter's warnings, none of which a user can act on. `check_onnx` judges the result."""
    loggers = [logging.getLogger(name) for name in _EXPORTER_LOGGERS]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def _without_stack_traces() -> Iterator[None]:
    """Stop torch from noting the line of code behind each operation, which takes a tenth of the export's time."""
    before = getattr(torch.fx.config, "do_not_emit_stack_traces", False)  # Older versions of torch lack the setting.
    torch.fx.config.do_not_emit_stack_traces = True
    try:
        yield
    finally:
        torch.fx.config.do_not_emit_stack_traces = before


def _remove_stack_traces(graph: Any) -> None:
    """Remove the exporter's metadata, which has the paths of the user's files."""
    for item in [*graph.node, *graph.value_info, *graph.input, *graph.output, graph]:
        del item.metadata_props[:]


def _pad_top_k_inputs(graph: Any) -> None:
    """Add a dummy row to the input of each TopK node, and remove that row from its results. ONNX sorts with TopK too.

    In onnxruntime 1.20 and 1.22, a TopK crashes the process if it gets no rows, as for an empty cloud. Fixing this in
    the exported graph, and not in the networks, also covers a plugin's own network.
    """
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in (*graph.input, *graph.value_info)}
    nodes = []
    for node in graph.node:
        if node.op_type != "TopK":
            nodes.append(node)
            continue
        # The input and the results have the same number of dimensions, but the graph may not record it for each.
        rank = max(ranks.get(name, 0) for name in (*node.input[:1], *node.output))
        has_rows = rank >= 2
        nodes += _padded_top_k(graph, node, rank) if has_rows else [node]
    del graph.node[:]
    graph.node.extend(nodes)


def _padded_top_k(graph: Any, top_k: Any, rank: int) -> list[Any]:
    """Return the nodes that replace one TopK: a Pad, the TopK itself, and a Slice for each of its results."""
    from onnx import helper, numpy_helper

    prefix = f"{top_k.output[0]}.spare_row"

    def add_constant(name: str, values: list[int]) -> str:
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), f"{prefix}.{name}"))
        return f"{prefix}.{name}"

    sorted_axis = next((attribute.i for attribute in top_k.attribute if attribute.name == "axis"), -1) % rank
    row_axes = [axis for axis in range(rank) if axis != sorted_axis]
    padding_before = [0] * rank
    padding_after = [int(axis in row_axes) for axis in range(rank)]
    pads = add_constant("pads", padding_before + padding_after)
    starts = add_constant("starts", [0] * len(row_axes))
    ends = add_constant("ends", [-1] * len(row_axes))
    axes = add_constant("axes", row_axes)

    nodes = [helper.make_node("Pad", [top_k.input[0], pads], [prefix]), top_k]
    top_k.input[0] = prefix
    for position, result in enumerate(list(top_k.output)):
        top_k.output[position] = f"{prefix}.result{position}"
        nodes.append(helper.make_node("Slice", [top_k.output[position], starts, ends, axes], [result]))
    return nodes


def _test_batches(model: Model) -> Iterator[Batch]:
    """Yield the reference objects, and then the same with the cloud sizes that tend to break exported graphs."""
    reference, _ = model.reference_values()
    rng = np.random.default_rng(0)
    neighbours = model.manifest.config.network.neighbours
    # The edge cases of a search for each particle's nearest neighbours.
    sizes = [0, 1, neighbours - 1, neighbours, neighbours + 1, neighbours + 2, _LARGE_CLOUD]
    single_objects = [[size] for size in sizes]
    only_empty_clouds = [0] * len(sizes)
    yield reference
    for cloud_sizes in [*single_objects, only_empty_clouds, sizes]:
        yield _with_cloud_sizes(reference, cloud_sizes, model.manifest.parents.values(), rng)


def _with_cloud_sizes(
    reference: Batch, cloud_sizes: list[int], parent_tables: Collection[str], rng: np.random.Generator
) -> Batch:
    """Return one reference object for each size, with a cloud of that many particles drawn from all the clouds."""
    objects = np.arange(len(cloud_sizes)) % len(reference)
    tables = dict(reference.take(objects).inputs)
    for name, table in reference.inputs.items():
        # A table with children of its own keeps its rows, which the children refer to.
        if table.parent == OBJECTS and table.size and name not in parent_tables:
            rows = rng.integers(table.size, size=sum(cloud_sizes))
            columns = {field: column[rows] for field, column in table.columns.items()}
            tables[name] = Table(columns, offsets_of(np.array(cloud_sizes)), OBJECTS)
    return Batch(tables)


def check_onnx(model: Model, graph: bytes) -> list[tuple[Columns, Columns]]:
    """Run test batches through the graph in onnxruntime, and raise unless it agrees with the model.

    Returns:
        For each batch, the graph's inputs and the model's outputs.
    """
    import onnxruntime

    session: Any = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    test_cases = []
    differences = []
    for batch in _test_batches(model):
        inputs = flatten(batch)
        model_outputs = model.predict(batch)
        graph_outputs = dict(zip(_output_names(model), session.run(None, inputs), strict=True))
        differences.append(model.predictor.disagreement(graph_outputs, model_outputs))
        n_wrong_flags = np.count_nonzero(graph_outputs["flags"] != model_outputs["flags"])
        # A wrong flag counts as an infinite difference.
        differences.append(np.full(n_wrong_flags, np.inf))
        test_cases.append((inputs, model_outputs))
    disagreement = np.concatenate(differences)
    if not agree(disagreement):
        raise DataError(
            f"In onnxruntime {onnxruntime.__version__} the exported graph differs from the model, by up to "
            f"{disagreement.max():.2g} of a target's spread. Nothing was written.",
            "Check that the plugin's own transforms use only operations that ONNX has, and update onnxruntime.",
        )
    return test_cases
