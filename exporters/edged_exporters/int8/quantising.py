"""Walks a float graph, and keeps each feature map in bytes from one convolution to the next.

An operator with no integer form here stays as it was, and its inputs are converted for it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper

from edged_exporters.draft import Draft, Feed, Pixels
from edged_exporters.graph import MICROSOFT, TO_NCHW, TO_NHWC, Graph, attributes, reads, session_of, simplified
from edged_exporters.int8 import calibration
from edged_exporters.int8.calibration import Grid, Seen, observe
from edged_exporters.int8.convolutions import convolve, convolve_pixels, takes_pixels
from edged_exporters.int8.products import multiply
from edged_exporters.int8.rewrites import rewrite

PIXELS = Feed(dtype=np.uint8, channels_last=True)
_MOVERS = ("Concat", "MaxPool")  # They move bytes without reading their scale.
_WATCHED = ("Conv", "Add", "GlobalAveragePool", *_MOVERS)


def quantise(draft: Draft, photos: Pixels) -> tuple[list[ModelProto], Feed]:
    """The draft's bodies in integers, and what the first now takes."""
    size = draft.batch or 1
    picks = (photos.take(range(at, at + size), axis=0, mode="wrap") for at in range(0, len(photos), size))
    batches = [draft.feed(pick) for pick in picks]
    bodies, feed, handed = [], draft.feed, None
    for index, body in enumerate(draft.bodies):
        graph = Graph.of(simplified(body))
        inputs = [
            node.input[0] for node in graph.nodes if node.op_type in ("AveragePool", "BatchNormalization", "ReduceMean")
        ]
        rewrite(graph, observe(graph, sorted({graph.input.name, *inputs}), batches[:1])[1])
        stage = _Stage(graph, batches)
        if index == 0 and stage.take_pixels(draft.feed):
            feed = PIXELS
        if handed:
            stage.take_bytes(handed)
        handed = stage.convert()
        bodies.append(graph.model())
        if index < len(draft.bodies) - 1:
            session = session_of(body)
            batches = [session.run(None, {session.get_inputs()[0].name: batch})[1] for batch in batches]
    return bodies, feed


class _Stage:
    def __init__(self, graph: Graph, batches: Sequence[NDArray[Any]]) -> None:
        self.graph, self.readers = graph, graph.readers()
        watched = [node for node in graph.nodes if node.op_type in _WATCHED]
        names = {name for node in watched for name in (*node.input, self._result(node)[0])} - graph.constants.keys()
        self.seen, self.shapes = observe(graph, sorted(names - {""} | {graph.input.name}), batches)
        self.families = {name: {name} for name in self.seen}
        for node in watched:
            if node.op_type in _MOVERS and self.seen.keys() >= {*node.input, *node.output}:
                family = set().union(*(self.families[name] for name in (*node.input, *node.output)))
                self.families |= dict.fromkeys(family, family)
        self.todo, graph.nodes = graph.nodes, []
        self.floats = {graph.input.name, *graph.constants}
        self.bytes: dict[str, tuple[str, Grid]] = {}
        self.feed: Feed | None = None
        self.source = graph.input.name

    def take_pixels(self, feed: Feed) -> bool:
        plain = feed.channels == 3 and not (feed.bgr or feed.channels_last) and feed.dtype == np.float32
        readers = self.readers[self.source]
        if not (plain and all(self._convolves(node) and takes_pixels(node) for node in readers)):
            return False
        self.feed = feed
        self._take_nhwc()
        return True

    def take_bytes(self, grid: Grid) -> None:
        self.bytes[self.source] = self.graph.add("Transpose", self._take_nhwc(), perm=TO_NCHW), grid

    def convert(self) -> Grid | None:
        """Returns the grid of the features, if they are handed on as NHWC bytes."""
        rules = {
            "Conv": self._conv,
            "Add": self._add,
            "Concat": self._concat,
            "MaxPool": self._max_pool,
            "GlobalAveragePool": self._pool,
        }
        for node in self.todo:
            if node.output[0] in self.bytes:  # An activation that its producer's grid applies.
                continue
            if node.op_type in rules and self._result(node)[0] in self.seen and rules[node.op_type](node):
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

    def _take_nhwc(self) -> str:
        batch, channels, height, width = self.graph.input.type.tensor_type.shape.dim
        shape = [side.dim_value or side.dim_param or None for side in (batch, height, width, channels)]
        self.graph.input = helper.make_tensor_value_info(self.graph.fresh(), TensorProto.UINT8, shape)
        self.floats.remove(self.source)
        return str(self.graph.input.name)

    def _convolves(self, node: NodeProto) -> bool:
        constant = all(name in self.graph.constants for name in node.input[1:] if name)
        return node.op_type == "Conv" and constant and node.input[0] in self.seen

    def _conv(self, node: NodeProto) -> bool:
        if not self._convolves(node):
            return False
        source, (result, grid) = node.input[0], self._target(node)
        mean = self.seen[source].mean.mean(0)
        if self.feed and source == self.source:
            name = convolve_pixels(self.graph, node, self.graph.input.name, self.feed, self.shapes[source], mean, grid)
        else:
            name = convolve(self.graph, node, *self._as_bytes(source), mean, grid)
        self.bytes[result] = name, grid
        return True

    def _add(self, node: NodeProto) -> bool:
        if not all(name in self.bytes and self.bytes[name][1].uniform for name in node.input):
            return False
        (left, left_grid), (right, right_grid) = (self.bytes[name] for name in node.input)
        result, grid = self._target(node, uniform=True)
        operands = (left, *left_grid.operands, right, *right_grid.operands, *grid.operands)
        self.bytes[result] = self.graph.add("QLinearAdd", *operands, domain=MICROSOFT), grid
        return True

    def _concat(self, node: NodeProto) -> bool:
        if attributes(node)["axis"] % 4 != 1 or not any(name in self.bytes for name in node.input):
            return False
        if not self.seen.keys() >= set(node.input):
            return False
        names, grids = zip(*(self._as_bytes(name) for name in node.input), strict=True)
        if len({grid.zero for grid in grids}) > 1:
            return False
        joined = Grid(np.concatenate([grid.scale for grid in grids]), grids[0].zero)
        self.bytes[node.output[0]] = self.graph.add("Concat", *names, axis=1), joined
        return True

    def _max_pool(self, node: NodeProto) -> bool:
        if node.input[0] not in self.bytes or any(self.readers[name] for name in node.output[1:]):
            return False
        name, grid = self.bytes[node.input[0]]
        self.bytes[node.output[0]] = self.graph.add("MaxPool", name, **attributes(node)), grid
        return True

    def _pool(self, node: NodeProto) -> bool:
        if node.input[0] not in self.bytes:
            return False
        (name, given), seen = self.bytes[node.input[0]], self.seen[node.output[0]]
        inner = Seen(seen.low / given.scale, seen.high / given.scale, seen.mean).grid()
        operands = (name, np.float32(1), np.uint8(given.zero), *inner.operands)
        name = self.graph.add("QLinearGlobalAveragePool", *operands, domain=MICROSOFT)
        self.bytes[node.output[0]] = name, Grid(inner.scale * given.scale, inner.zero)
        return True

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

    def _target(self, node: NodeProto, uniform: bool = False) -> tuple[str, Grid]:
        """Where a node's bytes go. Their grid ends where its activation clips, so saturation does that work."""
        name, ceiling = self._result(node)
        grid = self._grid(name, uniform)
        if ceiling is not None:
            grid = Grid(np.minimum((self.seen[name].grid() if grid.zero else grid).scale, ceiling / 255), 0)
        return name, grid

    def _grid(self, name: str, uniform: bool) -> Grid:
        """Tensors that share bytes through a mover share one grid, unless all that read them can take any."""
        family = sorted(self.families[name])
        readers = [node for member in family for node in self.readers[member]]
        signed = len(family) > 1 and any(self.seen[member].low.min() < 0 for member in family)
        if (
            uniform
            or signed
            or any(node.op_type not in ("Conv", "GlobalAveragePool", *_MOVERS) for node in readers)
            or set(family) & set(self.graph.outputs)
        ):
            shared = Seen.joined([self.seen[member] for member in family]).grid()
            return replace(shared, scale=shared.scale[: self.shapes[name][1]])
        depthwise = all(attributes(node).get("group") == self.shapes[name][1] for node in readers)
        return self.seen[name].grid(calibration._EVENNESS_DEPTHWISE if depthwise else calibration._EVENNESS)

    def _as_bytes(self, name: str) -> tuple[str, Grid]:
        if name not in self.bytes:
            grid = self._grid(name, uniform=True)
            self.bytes[name] = self.graph.add("QuantizeLinear", name, *grid.operands), grid
        return self.bytes[name]

    def _as_floats(self, name: str) -> None:
        if name in self.floats or name not in self.bytes:
            return
        source, grid = self.bytes[name]
        if grid.uniform:
            self.graph.add("DequantizeLinear", source, *grid.operands, output=name)
        else:
            steps = self.graph.add("DequantizeLinear", source, np.float32(1), np.uint8(grid.zero))
            self.graph.add("Mul", steps, grid.scale.astype(np.float32).reshape(-1, 1, 1), output=name)
        self.floats.add(name)
