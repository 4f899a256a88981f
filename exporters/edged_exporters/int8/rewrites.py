"""Exact rewrites that turn operators with slow integer kernels, or none, into depthwise convolutions."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import NodeProto

from edged_exporters.graph import Graph, attributes
from edged_exporters.int8.calibration import observe


def rewrite(graph: Graph, example: NDArray[Any]) -> None:
    seen = observe(graph, (node.input[0] for node in graph.nodes if node.op_type in _RULES), [example])
    readers, nodes, graph.nodes = graph.readers(), graph.nodes, []
    absorbed = set()
    for node in nodes:
        if node.output[0] in absorbed:
            continue
        rule = _RULES.get(node.op_type)
        if not (rule and node.input[0] in seen):
            graph.nodes.append(node)
            continue
        shape, (reader, *others) = seen[node.input[0]].shape, readers[node.output[0]] or [node]
        alone = not others and node.output[0] not in graph.outputs
        if rule is _average_pool and alone and _narrow_first(graph, node, reader, shape):
            absorbed.add(reader.output[0])
        elif not rule(graph, node, shape):
            graph.nodes.append(node)


def _narrow_first(graph: Graph, pool: NodeProto, conv: NodeProto, shape: tuple[int, ...]) -> bool:
    """Pooling and a 1 x 1 convolution commute, and Inception's leave a fraction of the channels to pool."""
    given, constant = attributes(conv), graph.constants.keys() >= set(conv.input[1:]) - {""}
    if not (conv.op_type == "Conv" and constant and _is_plain(pool)):
        return False
    weights, *bias = (graph.constants[name] for name in conv.input[1:] if name)
    pointwise = weights.shape[1:] == (shape[1], 1, 1) and max(given.get("strides", [1])) == 1
    if not pointwise or any(given.get("pads", [])) or len(weights) >= shape[1]:
        return False
    before, after = ([], bias) if _counts_whole_windows(pool) else (bias, [])
    narrow = graph.add("Conv", pool.input[0], weights, *before)
    _add_pool(graph, pool, narrow, (shape[0], len(weights), *shape[2:]), conv.output[0], *after)
    return True


def _average_pool(graph: Graph, node: NodeProto, shape: tuple[int, ...]) -> bool:
    if plain := _is_plain(node):
        _add_pool(graph, node, node.input[0], shape, node.output[0])
    return plain


def _is_plain(pool: NodeProto) -> bool:
    given = attributes(pool)
    padded_as_told = not given.get("ceil_mode") and given.get("auto_pad", b"NOTSET") == b"NOTSET"
    return padded_as_told and max(given.get("dilations", [1])) == 1


def _counts_whole_windows(pool: NodeProto) -> bool:
    return bool(attributes(pool).get("count_include_pad") or not any(attributes(pool).get("pads", [])))


def _add_pool(
    graph: Graph, pool: NodeProto, source: str, shape: tuple[int, ...], output: str, *bias: NDArray[Any]
) -> None:
    given, whole = attributes(pool), _counts_whole_windows(pool)
    kernel, pads, strides = given["kernel_shape"], given.get("pads", [0] * 4), given.get("strides", [1, 1])
    weights = np.full((shape[1], 1, *kernel), 1 / np.prod(kernel), np.float32)
    geometry = {"group": shape[1], "pads": pads, "strides": strides}
    mean = graph.add("Conv", source, weights, *bias, output=output if whole else "", **geometry)
    if not whole:  # Near the border, fewer pixels count.
        inside = np.pad(np.ones(shape[2:], np.float32), [pads[0::2], pads[1::2]])
        share = sliding_window_view(inside, kernel)[:: strides[0], :: strides[1]].mean((2, 3))
        graph.add("Mul", mean, 1 / share[None, None], output=output)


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
