"""Traces a `DetectionGraph`, and turns the trace into an ONNX model with one input."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from onnx_ir.passes.common import CommonSubexpressionEliminationPass
from onnxscript import ir, optimizer
from onnxscript import opset18 as op

from .onnx_graph import DetectionGraph

OPSET, IR_VERSION = 18, 8  # ONNX Runtime reads them from 1.14
OUTPUTS = {
    "score": ["N"],
    "p_value": ["N"],
    "is_ood": ["N"],
    "map": ["N", "H", "W"],
    "mask": ["N", "H", "W"],
}
FOLDED_VALUES = 1 << 20  # constants up to this size are computed now, and not at each start


def traced(graph: DetectionGraph) -> onnx.ModelProto:
    shape, free = graph.shape, torch.export.Dim.DYNAMIC
    inputs = [torch.zeros(2, 301, 403, 3, dtype=torch.uint16 if shape.window else torch.uint8)]
    if shape.areas:
        # Not the typical size, for which a backbone may have a shortcut.
        size = shape.size_for(graph.trial_sizes()[1])
        inputs += [torch.zeros(size, dtype=torch.uint8) for _ in range(2)]
    sides = torch.export.ShapesCollection()
    for tensor in inputs:
        sides[tensor] = [free] * tensor.dim()
    with _quiet(), torch.no_grad():
        program = torch.export.export(
            graph,
            tuple(inputs),
            dynamic_shapes=sides,
            strict=False,
        )
        converted = torch.onnx.export(
            program,
            dynamo=True,
            opset_version=OPSET,
            optimize=False,
            verbose=False,
            custom_translation_table=TRANSLATIONS,
        )
        assert converted is not None
        model = converted.model
        CommonSubexpressionEliminationPass()(model)  # or each tile would get its own weights
        optimizer.optimize(model, input_size_limit=FOLDED_VALUES, output_size_limit=FOLDED_VALUES)
    _join_ends(model.graph)
    return _tidied(model)


def _join_ends(graph: ir.Graph) -> None:
    """Makes each input but the first inside the graph, of the size that its last outputs give."""
    while len(graph.inputs) > 1:
        zero = ir.node("Constant", [], {"value": ir.tensor(np.array(0, np.uint8))})
        blank = ir.node("Expand", [zero.outputs[0], graph.outputs.pop()])
        graph.extend([zero, blank])
        graph.inputs.pop().replace_all_uses_with(blank.outputs[0])
    graph.sort()


def _tidied(model: ir.Model) -> onnx.ModelProto:
    """Names the ends, and drops the stack traces, which hold this machine's paths."""
    graph = model.graph
    values = [*graph.inputs, *graph.initializers.values()]
    values += [value for node in graph for value in node.outputs]
    parts: list[Any] = [model, graph, *graph, *values]
    for part in parts:
        part.metadata_props.clear()
        part.doc_string = None
    for index, value in enumerate(values):
        value.name = f"_{index}"
        if not value.is_initializer() and not (value.is_graph_input() or value.is_graph_output()):
            value.shape = value.type = None
    ends = {"images": ["N", "H", "W", "C"], **OUTPUTS}
    types = [ir.DataType.FLOAT] * 2 + [ir.DataType.BOOL, ir.DataType.FLOAT, ir.DataType.BOOL]
    for value, dtype in zip(graph.outputs, types, strict=True):
        value.dtype = dtype
    for value, (name, axes) in zip([*graph.inputs, *graph.outputs], ends.items(), strict=True):
        value.name, value.shape = name, ir.Shape(axes)
    model.ir_version = IR_VERSION
    proto: onnx.ModelProto = ir.to_proto(model)
    return proto


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's remarks are about torch's internals, on which a user cannot act."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _round(number: Any, digits: None = None) -> Any:
    return op.Cast(op.Round(number), to=ir.DataType.INT64)


TRANSLATIONS: dict[Any, Any] = {round: _round}
