"""Puts a stage in the frame that a card promises: pixels in, probabilities in the pool's order out."""

from collections.abc import Sequence

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from edged_exporters.draft import Draft, Feed
from edged_exporters.graph import TO_NCHW, Graph


def frame(draft: Draft, body: ModelProto, feed: Feed | None, order: Sequence[int]) -> ModelProto:
    """`feed` is what the body takes if it is the first stage. `order` is its class for each of the pool's."""
    graph = Graph.of(body)
    for name in ("pixels", "probabilities", "features"):
        graph.release(name)
    batch = draft.batch or "batch"
    if feed:
        _take_pixels(graph, feed)
        width, height = draft.preprocess.size
        graph.input = helper.make_tensor_value_info("pixels", TensorProto.UINT8, [batch, height, width, 3])

    scores = graph.add("Flatten", graph.add("Cast", graph.outputs[0], to=TensorProto.FLOAT))
    if list(order) != sorted(order):
        scores = graph.add("Gather", scores, np.array(order), axis=1)
    if draft.softmax:
        graph.add("Softmax", scores, output="probabilities")
    else:
        graph.add("Div", scores, graph.add("ReduceSum", scores, np.array([1])), output="probabilities")
    outputs = [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [batch, len(order)])]
    if len(graph.outputs) > 1:
        outputs.append(ValueInfoProto(name=graph.add("Identity", graph.outputs[1], output="features")))
        if body.graph.output[1].HasField("type"):
            outputs[1].type.CopyFrom(body.graph.output[1].type)
    return graph.model(outputs)


def _take_pixels(graph: Graph, feed: Feed) -> None:
    body, graph.nodes = graph.nodes, []
    values, target = "pixels", helper.np_dtype_to_tensor_dtype(np.dtype(feed.dtype))
    scaled = np.issubdtype(feed.dtype, np.floating)
    if feed.channels == 1:
        values = graph.add("MatMul", graph.add("Cast", values, to=TensorProto.FLOAT), feed.mixer)
    elif feed.bgr:
        values = graph.add("Gather", values, np.array([2, 1, 0]), axis=3)
    if not feed.channels_last:  # Bytes transpose faster than floats.
        values = graph.add("Transpose", values, perm=TO_NCHW)
    if scaled:
        shape = (-1,) if feed.channels_last else (-1, 1, 1)
        values = graph.add("Cast", values, to=TensorProto.FLOAT)
        values = graph.add("Sub", values, feed.zero.astype(np.float32).reshape(shape))
        values = graph.add("Mul", values, feed.scale.astype(np.float32).reshape(shape))
    graph.add("Cast", values, to=target, output=graph.input.name)
    graph.nodes += body
