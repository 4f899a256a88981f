"""Walks a float graph, and keeps each feature map in bytes from one convolution to the next.

An operator with no integer form here stays as it was, and its inputs are converted for it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper

from edged_exporters.draft import Draft, Feed, Pixels
from edged_exporters.graph import MICROSOFT, TO_NCHW, TO_NHWC, Graph, attributes, reads, simplified
from edged_exporters.int8.calibration import Grid, observe, span
from edged_exporters.int8.convolutions import convolve, convolve_pixels, takes_pixels
from edged_exporters.int8.products import multiply
from edged_exporters.int8.rewrites import rewrite

_PIXELS = Feed(dtype=np.uint8, channels_last=True)
_MOVERS = ("Concat", "MaxPool")  # Where their inputs and output share a grid, they only move bytes.
_POOLED_ROOM = 1.5  # A pooled feature is at its largest on the few photos that decide by it.


def quantise(draft: Draft, photos: Pixels) -> tuple[list[ModelProto], Feed]:
    """The draft's bodies in integers, and what the first now takes."""
    bodies: list[ModelProto] = []
    feed, handed = draft.feed, None
    for body, batches in draft.fed(photos):
        graph = Graph.of(simplified(body))
        rewrite(graph, batches[0])
        stage = _Stage(graph, batches)
        if not bodies and stage.take_pixels(draft.feed):
            feed = _PIXELS
        if handed:
            stage.take_bytes(handed)
        handed = stage.convert()
        bodies.append(graph.model())
    return bodies, feed


class _Stage:
    def __init__(self, graph: Graph, batches: Sequence[NDArray[Any]]) -> None:
        self.graph, self.readers, self.source = graph, graph.readers(), graph.input.name
        watched = [node for node in graph.nodes if node.op_type in _RULES]
        self.seen = observe(graph, (name for node in watched for name in (*node.input, self._result(node)[0])), batches)
        self.families = {name: {name} for name in self.seen}
        for node in watched:
            if node.op_type in _MOVERS and self.seen.keys() >= {*node.input, *node.output}:
                family = set().union(*(self.families[name] for name in (*node.input, *node.output)))
                self.families |= dict.fromkeys(family, family)
        self.todo, graph.nodes = graph.nodes, []
        self.floats = {self.source, *graph.constants}
        self.bytes: dict[str, tuple[str, Grid]] = {}  # By the name of the float tensor that each stands for.
        self.feed: Feed | None = None

    def take_pixels(self, feed: Feed) -> bool:
        readers = self.readers[self.source]
        if not all(self._convolves(node) and takes_pixels(node, feed) for node in readers):
            return False
        self.feed = feed
        self._take_nhwc()
        return True

    def take_bytes(self, grid: Grid) -> None:
        self.bytes[self.source] = self.graph.add("Transpose", self._take_nhwc(), perm=TO_NCHW), grid

    def convert(self) -> Grid | None:
        """Returns the grid of the features, if they are handed on as NHWC bytes."""
        for node in self.todo:
            if node.output[0] in self.bytes:  # An activation that its producer's grid applies.
                continue
            if node.op_type in _RULES and self._result(node)[0] in self.seen and _RULES[node.op_type](self, node):
                continue
            for name in reads(node):
                self._as_floats(name)
            if not (node.op_type in ("Gemm", "MatMul") and multiply(self.graph, node)):
                self.graph.nodes.append(node)
            self.floats.update(node.output)
        self._as_floats(self.graph.outputs[0])
        if len(self.graph.outputs) == 1 or self.graph.outputs[1] not in self.bytes:
            return None
        name, grid = self.bytes[self.graph.outputs[1]]
        self.graph.outputs[1] = self.graph.add("Transpose", name, perm=TO_NHWC)
        return grid

    def conv(self, node: NodeProto) -> bool:
        if not self._convolves(node):
            return False
        source, (result, grid) = node.input[0], self._target(node)
        if self.feed and source == self.source:
            name = convolve_pixels(self.graph, node, self.graph.input.name, self.feed, self.seen[source], grid)
        else:
            name = convolve(self.graph, node, *self._as_bytes(source), self.seen[source], grid)
        self.bytes[result] = name, grid
        return True

    def add(self, node: NodeProto) -> bool:
        if not all(name in self.bytes for name in node.input):
            return False
        (left, left_grid), (right, right_grid) = (self.bytes[name] for name in node.input)
        result, grid = self._target(node)
        operands = (left, *left_grid, right, *right_grid, *grid)
        self.bytes[result] = self.graph.add("QLinearAdd", *operands, domain=MICROSOFT), grid
        return True

    def concat(self, node: NodeProto) -> bool:
        if not (self.seen.keys() >= set(node.input) and any(name in self.bytes for name in node.input)):
            return False
        parts, (result, grid) = [self._as_bytes(name) for name in node.input], self._target(node)
        if all(given == grid for _, given in parts):
            joined = self.graph.add("Concat", *(name for name, _ in parts), **attributes(node))
        else:
            operands = [operand for name, given in parts for operand in (name, *given)]
            joined = self.graph.add("QLinearConcat", *grid, *operands, domain=MICROSOFT, **attributes(node))
        self.bytes[result] = joined, grid
        return True

    def max_pool(self, node: NodeProto) -> bool:
        if node.input[0] not in self.bytes or len(node.output) > 1:
            return False
        name, grid = self.bytes[node.input[0]]
        self.bytes[node.output[0]] = self.graph.add("MaxPool", name, **attributes(node)), grid
        return True

    def global_pool(self, node: NodeProto) -> bool:
        if node.input[0] not in self.bytes:
            return False
        name, given = self.bytes[node.input[0]]
        grid = Grid.spanning(*(_POOLED_ROOM * end for end in span([self.seen[node.output[0]]])))
        name = self.graph.add("QLinearGlobalAveragePool", name, *given, *grid, domain=MICROSOFT)
        self.bytes[node.output[0]] = name, grid
        return True

    def _take_nhwc(self) -> str:
        _, channels, height, width = self.seen[self.source].shape
        shape = ("batch", height, width, channels)
        self.graph.input = helper.make_tensor_value_info(self.graph.fresh(), TensorProto.UINT8, shape)
        self.floats.remove(self.source)
        return str(self.graph.input.name)

    def _convolves(self, node: NodeProto) -> bool:
        constant = all(name in self.graph.constants for name in node.input[1:] if name)
        return node.op_type == "Conv" and constant and self.seen.keys() >= {node.input[0], self._result(node)[0]}

    def _result(self, node: NodeProto) -> tuple[str, float | None]:
        """The tensor after the node's Relu or Relu6 with that one's ceiling, or else the node's own output."""
        name = node.output[0]
        if node.op_type in ("Conv", "Add") and len(self.readers[name]) == 1 and name not in self.graph.outputs:
            (reader,) = self.readers[name]
            bounds = [self.graph.constants.get(bound) for bound in reader.input[1:]]
            if reader.op_type == "Relu":
                return reader.output[0], np.inf
            if reader.op_type == "Clip" and len(bounds) == 2 and bounds[0] == 0 and bounds[1] is not None:
                return reader.output[0], float(bounds[1].item())
        return name, None

    def _target(self, node: NodeProto) -> tuple[str, Grid]:
        """Where a node's bytes go. Their grid ends where its activation clips, so saturation does that work."""
        name, ceiling = self._result(node)
        low, high = self._span(name)
        return name, Grid.spanning(low, high) if ceiling is None else Grid.spanning(0, min(high, ceiling))

    def _span(self, name: str) -> tuple[float, float]:
        return span([self.seen[member] for member in self.families[name]])

    def _as_bytes(self, name: str) -> tuple[str, Grid]:
        if name not in self.bytes:
            grid = Grid.spanning(*self._span(name))
            self.bytes[name] = self.graph.add("QuantizeLinear", name, *grid), grid
        return self.bytes[name]

    def _as_floats(self, name: str) -> None:
        if name in self.bytes and name not in self.floats:
            source, grid = self.bytes[name]
            self.graph.add("DequantizeLinear", source, *grid, output=name)
            self.floats.add(name)


_RULES = {
    "Conv": _Stage.conv,
    "Add": _Stage.add,
    "Concat": _Stage.concat,
    "MaxPool": _Stage.max_pool,
    "GlobalAveragePool": _Stage.global_pool,
}
