"""Rewrites float graphs in ONNX Runtime's integer operators."""

from edged_exporters.int8.quantising import PIXELS, quantise

__all__ = ["PIXELS", "quantise"]
