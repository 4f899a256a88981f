"""Watches a float graph run on photos, and chooses the 256 values that each tensor will take."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from edged_exporters.graph import Graph, session_of
from edged_exporters.parallel import each

Vector = NDArray[np.float64]

_OUTLIERS = 0.05  # The share of photos whose extreme values may be clipped.


class Grid(NamedTuple):
    """A byte `b` stands for `(b - zero) * scale`.

    All channels share it. Some fire on few photos, so ranges of their own would clip what calibration never saw.
    """

    scale: np.float32
    zero: np.uint8

    @classmethod
    def spanning(cls, low: float, high: float) -> Self:
        low, high = min(low, 0), max(high, 1e-6)
        scale = (high - low) / 255
        return cls(np.float32(scale), np.uint8(round(-low / scale)))


@dataclass(frozen=True)
class Seen:
    """What one feature map held."""

    shape: tuple[int, ...]
    low: Vector  # For each batch.
    high: Vector
    mean: Vector  # For each channel.


def span(tensors: Sequence[Seen]) -> tuple[float, float]:
    """The range that holds all of these on nearly every photo."""
    low, high = np.min([seen.low for seen in tensors], 0), np.max([seen.high for seen in tensors], 0)
    return float(np.quantile(low, _OUTLIERS)), float(np.quantile(high, 1 - _OUTLIERS))


def observe(graph: Graph, names: Iterable[str], batches: Sequence[NDArray[Any]]) -> dict[str, Seen]:
    """Those of the named tensors that are float feature maps, and finite on every photo."""
    outputs = sorted({graph.input.name, *names} - {""} - graph.constants.keys())
    session = session_of(replace(graph, outputs=outputs).model())

    def watch(batch: NDArray[Any]) -> dict[str, tuple[Any, ...]]:
        return {
            name: (value.shape, value.min(), value.max(), np.einsum("nchw->c", value) / value[:, 0].size)
            for name, value in zip(outputs, session.run(None, {graph.input.name: batch}), strict=True)
            if isinstance(value, np.ndarray) and value.ndim == 4 and value.dtype == np.float32 and value.size
        }

    rows, seen = list(each(watch, batches, "Calibrating")), {}
    for name in rows[0]:
        shapes, lows, highs, means = zip(*(row[name] for row in rows), strict=True)
        if np.isfinite([lows, highs]).all():
            seen[name] = Seen(shapes[0], np.array(lows), np.array(highs), np.mean(means, 0, np.float64))
    return seen
