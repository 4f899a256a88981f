"""Integer convolutions, in the forms that select ONNX Runtime's fastest kernels."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from edged_exporters.draft import Feed
from edged_exporters.graph import TO_NCHW, TO_NHWC, Graph, attributes
from edged_exporters.int8.calibration import Grid, Seen, Vector


def convolve(graph: Graph, node: NodeProto, source: str, given: Grid, seen: Seen, wanted: Grid) -> str:
    weights, steps, bias = _round(graph, node, np.full_like(seen.mean, given.scale), seen.mean)
    return _add(graph, source, given.zero, weights, steps / wanted.scale, bias, wanted.zero, attributes(node))


def takes_pixels(node: NodeProto, feed: Feed) -> bool:
    given = attributes(node)
    plain = given.get("group", 1) == 1 and max(given.get("dilations", [1])) == 1
    rgb = feed.channels == 3 and not (feed.bgr or feed.channels_last) and feed.dtype == np.float32
    return bool(plain and rgb and given.get("auto_pad", b"NOTSET") == b"NOTSET")


def convolve_pixels(graph: Graph, node: NodeProto, pixels: str, feed: Feed, seen: Seen, wanted: Grid) -> str:
    """The first convolution, straight from NHWC bytes.

    Normalisation moves into the weights and the bias. The fast kernels need a multiple of four input channels, so
    runs of neighbouring pixels are read as the channels of one, which moves no data.
    """
    weights, steps, bias = _round(graph, node, feed.scale, seen.mean, any_pairs=True)
    grey = np.uint8(round(feed.zero.mean()))  # Kernels pad all channels with one byte: the nearest to the model's zero.
    bias = bias - weights.sum((2, 3)) @ (feed.zero - grey)
    filters, _, tall, wide = weights.shape
    height, width = seen.shape[2:]
    down, across = attributes(node).get("strides", [1, 1])
    top, left, bottom, right = attributes(node).get("pads", [0] * 4)

    run = math.lcm(across, 4)  # Pixels read as one.
    abreast = run // across  # Outputs written as one.
    lead = math.ceil(left / run)  # Runs of padding on the left.
    starts = range(lead * run - left, (lead + 1) * run - left, across)
    taps = math.ceil((starts[-1] + wide) / run)
    spread = np.zeros((abreast, filters, tall, taps * run, 3), np.int8)
    for index, start in enumerate(starts):
        spread[index, :, :, start : start + wide] = weights.transpose(TO_NHWC)
    spread = spread.reshape(abreast * filters, tall, taps, run * 3).transpose(TO_NCHW)

    columns, runs = (left + width + right - wide) // across + 1, math.ceil(width / run)
    trail = max(math.ceil(columns / abreast) + taps - 1 - lead - runs, 0)
    if spare := runs * run - width:
        pixels = graph.add("Reshape", pixels, np.array([0, height, width * 3]))
        pixels = graph.add("Pad", pixels, np.array([0, 0, 0, 0, 0, spare * 3]), grey)
    pixels = graph.add("Transpose", graph.add("Reshape", pixels, np.array([0, 0, runs, run * 3])), perm=TO_NCHW)

    ratios, bias = np.tile(steps / wanted.scale, abreast), np.tile(bias, abreast)
    geometry = {"strides": [down, 1], "pads": [top, lead, bottom, trail]}
    result = _add(graph, pixels, grey, spread, ratios, bias, wanted.zero, geometry)
    result = graph.add("Reshape", graph.add("Transpose", result, perm=TO_NHWC), np.array([0, 0, -1, filters]))
    if (lead + runs + trail - taps + 1) * abreast > columns:
        result = graph.add("Slice", result, np.array([0]), np.array([columns]), np.array([2]))
    return graph.add("Transpose", result, perm=TO_NCHW)


def _round(
    graph: Graph, node: NodeProto, scale: Vector, mean: Vector, any_pairs: bool = False
) -> tuple[NDArray[np.int8], Vector, Vector]:
    """Weights for inputs that count in `scale`, each filter's step, and the bias in those steps.

    Without VNNI, x86 kernels add neighbouring products in 16 bits, which saturate. So no such pair of weights may sum
    to over 128, and then every CPU computes the same integers. With `any_pairs`, a pair may start at any weight.
    """
    exact = graph.constants[node.input[1]].astype(np.float64)
    filters, groups = len(exact), attributes(node).get("group", 1)
    bias = graph.constants[node.input[2]] if len(node.input) > 2 and node.input[2] else np.zeros(filters)
    scale, mean = (np.repeat(vector.reshape(groups, -1), filters // groups, 0) for vector in (scale, mean / scale))
    exact *= scale[:, :, None, None]
    rows = exact.transpose(TO_NHWC).reshape(filters, -1)
    reach = np.abs(rows).max(1)
    if not (groups == filters > 1 and exact.shape[1] == 1):  # Depthwise kernels add in 32 bits.
        pairs = (rows[:, :-1] + rows[:, 1:])[:, :: 1 if any_pairs else 2]
        reach = np.maximum(reach, np.abs(pairs).max(1, initial=0))
    steps = np.maximum(reach / 127, np.abs(bias) / 2**29 + 1e-20)  # The bias must fit int32.
    exact /= steps[:, None, None, None]
    weights = exact.round()
    drift = ((weights - exact).sum((2, 3)) * mean).sum(1)  # What rounding adds to the average output.
    return weights.astype(np.int8), steps, bias / steps - drift


def _add(
    graph: Graph,
    source: str,
    source_zero: np.uint8,
    weights: NDArray[np.int8],
    ratios: Vector,
    bias: Vector,
    zero: np.uint8,
    geometry: dict[str, Any],
) -> str:
    """Unsigned inputs with signed, symmetric weights select the fastest kernels."""
    one = np.float32(1)
    operands = (one, source_zero, weights, ratios.astype(np.float32), np.int8(0), one, zero)
    return graph.add("QLinearConv", source, *operands, bias.round().astype(np.int32), **geometry)
