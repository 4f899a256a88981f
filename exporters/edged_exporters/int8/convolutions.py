"""Integer convolutions. Each channel's scale, on either side, is folded into the weights and costs nothing."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from edged_exporters.draft import Feed
from edged_exporters.graph import TO_NCHW, TO_NHWC, Graph, attributes
from edged_exporters.int8.calibration import Grid, Vector


def convolve(graph: Graph, node: NodeProto, source: str, given: Grid, mean: Vector, wanted: Grid) -> str:
    """`mean` is each float input channel's, on the calibration photos."""
    weights, steps, bias = _round(graph, node, given.scale, mean)
    return _add(graph, source, given.zero, weights, steps / wanted.scale, bias, wanted.zero, attributes(node))


def takes_pixels(node: NodeProto) -> bool:
    given = attributes(node)
    plain = given.get("group", 1) == 1 and max(given.get("dilations", [1])) == 1
    return bool(plain and given.get("auto_pad", b"NOTSET") == b"NOTSET")


def convolve_pixels(
    graph: Graph, node: NodeProto, pixels: str, feed: Feed, shape: tuple[int, ...], mean: Vector, wanted: Grid
) -> str:
    """The first convolution, straight from NHWC bytes.

    Normalisation moves into the weights and the bias. The fast kernels need a multiple of four input channels, so
    runs of neighbouring pixels are read as the channels of one, which moves no data.
    """
    weights, steps, bias = _round(graph, node, feed.scale, mean)
    bias = bias - weights.sum((2, 3)) @ feed.zero
    filters, _, tall, wide = weights.shape
    height, width = shape[2:]
    down, across = attributes(node).get("strides", [1, 1])
    top, left, bottom, right = attributes(node).get("pads", [0] * 4)

    run = math.lcm(across, 4)  # Pixels read as one.
    abreast = run // across  # Outputs written as one.
    taps = math.ceil((run - across + wide) / run)
    spread = np.zeros((abreast, filters, tall, taps * run, 3), np.int8)
    for index in range(abreast):
        spread[index, :, :, index * across : index * across + wide] = weights.transpose(TO_NHWC)
    spread = spread.reshape(abreast * filters, tall, taps, run * 3).transpose(TO_NCHW)

    columns = (left + width + right - wide) // across + 1
    runs = max(math.ceil(columns / abreast) + taps - 1, math.ceil((left + width) / run))
    pixels = graph.add("Reshape", pixels, np.array([0, height, width * 3]))
    margins = np.array([0, top, left * 3, 0, bottom, (runs * run - left - width) * 3])
    if margins.any():
        pixels = graph.add("Pad", pixels, margins)
    if top or left or bottom or right:  # The model pads with its zero, which is another byte in each channel.
        border = np.tile(feed.zero.round().astype(np.uint8), (top + height + bottom, runs * run, 1))
        border[top : top + height, left : left + width] = 0
        pixels = graph.add("Add", pixels, border.reshape(len(border), -1))
    pixels = graph.add("Transpose", graph.add("Reshape", pixels, np.array([0, 0, runs, run * 3])), perm=TO_NCHW)

    ratios, bias = np.tile(steps / wanted.scale, abreast), np.tile(bias, abreast)
    result = _add(graph, pixels, 0, spread, ratios, bias, wanted.zero, {"strides": [down, 1]})
    result = graph.add("Reshape", graph.add("Transpose", result, perm=TO_NHWC), np.array([0, 0, -1, filters]))
    if (runs - taps + 1) * abreast > columns:
        result = graph.add("Slice", result, np.array([0]), np.array([columns]), np.array([2]))
    return graph.add("Transpose", result, perm=TO_NCHW)


def _round(graph: Graph, node: NodeProto, scale: Vector, mean: Vector) -> tuple[NDArray[np.int8], Vector, Vector]:
    """Weights for inputs that count in `scale`, each filter's step, and the bias in those steps."""
    exact = graph.constants[node.input[1]].astype(np.float64)
    filters, groups = len(exact), attributes(node).get("group", 1)
    bias = graph.constants[node.input[2]] if len(node.input) > 2 and node.input[2] else np.zeros(filters)
    scale, mean = (np.repeat(vector.reshape(groups, -1), filters // groups, 0) for vector in (scale, mean / scale))
    exact *= scale[:, :, None, None]
    steps = np.maximum(np.abs(exact).max((1, 2, 3)) / 127, np.abs(bias) / 2**29 + 1e-20)  # The bias must fit int32.
    exact /= steps[:, None, None, None]
    weights = exact.round()
    drift = ((weights - exact).sum((2, 3)) * mean).sum(1)  # What rounding adds to the average output.
    return weights.astype(np.int8), steps, bias / steps - drift


def _add(
    graph: Graph,
    source: str,
    source_zero: int,
    weights: NDArray[np.int8],
    ratios: Vector,
    bias: Vector,
    zero: int,
    geometry: dict[str, Any],
) -> str:
    """Unsigned inputs with signed, symmetric weights select the fastest kernels."""
    one = np.float32(1)
    operands = (one, np.uint8(source_zero), weights, ratios.astype(np.float32), np.int8(0), one, np.uint8(zero))
    return graph.add("QLinearConv", source, *operands, bias.round().astype(np.int32), **geometry)
