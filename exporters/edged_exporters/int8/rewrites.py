"""Exact rewrites that turn operators with slow integer kernels, or none, into depthwise convolutions."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import NodeProto

from edged_exporters.graph import Graph, attributes

Shapes = Mapping[str, tuple[int, ...]]


def rewrite(graph: Graph, shapes: Shapes) -> None:
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        rule, shape = _RULES.get(node.op_type), shapes.get(node.input[0], ()) if node.input else ()
        if not (rule and len(shape) == 4 and rule(graph, node, shape)):
            graph.nodes.append(node)


def _average_pool(graph: Graph, node: NodeProto, shape: tuple[int, ...]) -> bool:
    given = attributes(node)
    if given.get("ceil_mode") or given.get("auto_pad", b"NOTSET") != b"NOTSET" or max(given.get("dilations", [1])) > 1:
        return False
    kernel, pads, strides = given["kernel_shape"], given.get("pads", [0] * 4), given.get("strides", [1, 1])
    weights = np.full((shape[1], 1, *kernel), 1 / np.prod(kernel), np.float32)
    whole = given.get("count_include_pad") or not any(pads)
    output = node.output[0] if whole else ""
    mean = graph.add("Conv", node.input[0], weights, output=output, group=shape[1], pads=pads, strides=strides)
    if not whole:  # Near the border, fewer pixels count.
        inside = np.pad(np.ones(shape[2:], np.float32), [pads[0::2], pads[1::2]])
        share = sliding_window_view(inside, kernel)[:: strides[0], :: strides[1]].mean((2, 3))
        graph.add("Mul", mean, 1 / share[None, None], output=node.output[0])
    return True


def _batch_norm(graph: Graph, node: NodeProto, shape: tuple[int, ...]) -> bool:
    if not all(name in graph.constants for name in node.input[1:]):
        return False
    gain, bias, mean, variance = (graph.constants[name] for name in node.input[1:])
    gain = gain / np.sqrt(variance + attributes(node).get("epsilon", 1e-5))
    weights = gain.reshape(-1, 1, 1, 1)
    graph.add("Conv", node.input[0], weights, bias - mean * gain, output=node.output[0], group=shape[1])
    return True


def _mean(graph: Graph, node: NodeProto, shape: tuple[int, ...]) -> bool:
    given = attributes(node)
    axes = graph.constants.get(node.input[1], ()) if len(node.input) > 1 else given.get("axes", ())
    if sorted(axis % 4 for axis in axes) != [2, 3]:
        return False
    pooled = graph.add("GlobalAveragePool", node.input[0])
    graph.add("Identity" if given.get("keepdims", 1) else "Flatten", pooled, output=node.output[0])
    return True


_RULES = {"AveragePool": _average_pool, "BatchNormalization": _batch_norm, "ReduceMean": _mean}
