"""Rewrites float graphs in ONNX Runtime's integer operators."""

from edged_exporters.int8.quantising import quantise

__all__ = ["quantise"]
