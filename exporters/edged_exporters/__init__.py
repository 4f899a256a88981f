"""Turns models into the folders of a pool: `export(Source(...), pool)`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edged.card import Preprocess
    from edged_exporters.exporting import export
    from edged_exporters.source import Prior, Source

__all__ = ["Preprocess", "Prior", "Source", "export"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `edged-export --help` is quick."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("edged_exporters.exporting" if name == "export" else "edged_exporters.source"), name)
