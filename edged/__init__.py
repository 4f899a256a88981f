"""A gRPC daemon that learns which image classifiers to trust for which photos."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edged.client import Access, AsyncClient, Client

__all__ = ["Access", "AsyncClient", "Client"]

# ONNX Runtime reads this once, on import. edged sends nothing anywhere.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def __getattr__(name: str) -> object:
    """Import the client on first use, so that training and export never load gRPC."""
    if name not in __all__:
        raise AttributeError(f"module 'edged' has no attribute {name!r}")
    return getattr(import_module("edged.client"), name)
