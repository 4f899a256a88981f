"""Matrix products with constant weights: a classifier's head, and most of a transformer."""

import numpy as np
from onnx import NodeProto

from edged_exporters.graph import MICROSOFT, Graph, attributes

_BLOCK = 128
_MIN_WEIGHTS = 65_536  # Smaller products are no faster as integers.


def multiply(graph: Graph, node: NodeProto) -> bool:
    """Add the integer form of a Gemm or MatMul, if it has one.

    The kernel scales each block of each input row as it runs. That needs no calibration, withstands a transformer's
    outliers, and keeps a photo's answer independent of its batch.
    """
    given, weights = attributes(node), graph.constants.get(node.input[1])
    if weights is None or weights.ndim != 2 or weights.dtype != np.float32 or weights.size < _MIN_WEIGHTS:
        return False
    if given.get("transA") or given.get("alpha", 1) != 1 or given.get("beta", 1) != 1:
        return False
    rows = weights if given.get("transB") else weights.T
    blocks = np.pad(rows, [(0, 0), (0, -rows.shape[1] % _BLOCK)]).reshape(len(rows), -1, _BLOCK)
    steps = np.abs(blocks).max(2) / 127 + np.float32(1e-20)
    stored = ((blocks / steps[..., None]).round() + 128).astype(np.uint8)
    form = {"N": len(rows), "K": rows.shape[1], "bits": 8, "block_size": _BLOCK, "accuracy_level": 4}
    product = graph.add("MatMulNBits", node.input[0], stored, steps, domain=MICROSOFT, **form)
    bias = [name for name in node.input[2:] if name]
    graph.add("Add" if bias else "Identity", product, *bias, output=node.output[0])
    return True
