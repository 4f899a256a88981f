"""Half-precision graphs for a GPU."""

import warnings

from onnx import ModelProto
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from edged_exporters.graph import simplified


def halve(body: ModelProto) -> ModelProto:
    """Inputs and outputs stay fp32, so normalisation and the softmax keep their precision."""
    model = simplified(body)
    for index, node in enumerate(model.graph.node):  # The converter names its casts after them.
        node.name = f"n{index}"
    with warnings.catch_warnings(action="ignore"):
        half: ModelProto = convert_float_to_float16(model, keep_io_types=True)
    OnnxModel.graph_topological_sort(half.graph, is_deterministic=True)
    return half
