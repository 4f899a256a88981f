"""Half-precision graphs for a GPU."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from edged.errors import ModelError
from edged_exporters.draft import Draft, Pixels
from edged_exporters.graph import Graph, session_of, simplified
from edged_exporters.parallel import each

_LARGEST = float(np.finfo(np.float16).max)
_ROOM = 2  # For photos that were not tried.


def halve(draft: Draft, photos: Pixels) -> list[ModelProto]:
    """Each body's inputs and outputs stay fp32, so normalisation and the softmax keep their precision."""
    bodies = []
    for body, batches in draft.fed(photos):
        model = simplified(body)
        _check_range(Graph.of(model), batches)
        for index, node in enumerate(model.graph.node):  # The converter names its casts after them.
            node.name = f"n{index}"
        with warnings.catch_warnings(action="ignore"):
            bodies.append(convert_float_to_float16(model, max_finite_val=_LARGEST, keep_io_types=True))
        OnnxModel.graph_topological_sort(bodies[-1].graph, is_deterministic=True)
    return bodies


def _check_range(graph: Graph, batches: Sequence[NDArray[Any]]) -> None:
    """A CPU runs fp16 graphs mostly in fp32, so comparing answers there would miss what overflows on a GPU."""
    session = session_of(replace(graph, outputs=[name for node in graph.nodes for name in node.output if name]).model())

    def largest(batch: NDArray[Any]) -> float:
        values = session.run(None, {graph.input.name: batch})
        floats = [value for value in values if isinstance(value, np.ndarray) and value.dtype == np.float32]
        return max((float(np.abs(value).max(initial=0, where=np.isfinite(value))) for value in floats), default=0)

    if (peak := max(each(largest, batches, "Checking the range"))) * _ROOM > _LARGEST:
        raise ModelError(f"the model's values reach {peak:,.0f}, and fp16 overflows at {_LARGEST:,.0f}")
