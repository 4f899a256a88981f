"""Watches a float graph run on photos, and chooses the 256 values that each tensor will take."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from edged_exporters.graph import Graph, session_of

Vector = NDArray[np.float64]

_OUTLIERS = 0.05  # The share of photos whose extreme values may be clipped.
_EVENNESS = 0.5
_EVENNESS_DEPTHWISE = 0.75
_TINY = 1e-6


@dataclass(frozen=True)
class Grid:
    """A byte `b` in channel `c` stands for `(b - zero) * scale[c]`."""

    scale: Vector
    zero: int

    @property
    def uniform(self) -> bool:
        return bool((self.scale == self.scale[0]).all())

    @property
    def operands(self) -> tuple[np.float32, np.uint8]:
        """A uniform grid, as operators take it."""
        return np.float32(self.scale[0]), np.uint8(self.zero)


@dataclass(frozen=True)
class Seen:
    """What one tensor held. Each array is shaped (photos, channels)."""

    low: Vector
    high: Vector
    mean: Vector

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """As if these were the channels of one tensor."""
        return cls(*(np.hstack([getattr(part, name) for part in parts]) for name in ("low", "high", "mean")))

    def grid(self, evenness: float = 0) -> Grid:
        """At an evenness of 0 all channels share one range, and at 1 each has just its own."""
        reach = np.maximum(self.high, -self.low).max(0) + _TINY
        shape = np.maximum(reach / reach.max(), 1 / 64) ** evenness
        low = min(float(np.quantile((self.low / shape).min(1), _OUTLIERS)), 0)
        high = max(float(np.quantile((self.high / shape).max(1), 1 - _OUTLIERS)), _TINY)
        step = (high - low) / 255
        return Grid(step * shape, round(-low / step))


def observe(
    graph: Graph, names: Sequence[str], batches: Iterable[NDArray[Any]]
) -> tuple[dict[str, Seen], dict[str, tuple[int, ...]]]:
    """The statistics and the shapes of those named tensors that are float feature maps."""
    session = session_of(replace(graph, outputs=list(names)).model())
    rows: dict[str, list[Vector]] = {}
    shapes = {}
    for batch in batches:
        for name, value in zip(names, session.run(None, {graph.input.name: batch}), strict=True):
            if isinstance(value, np.ndarray) and value.ndim == 4 and value.dtype == np.float32 and value.size:
                flat, shapes[name] = value.reshape(*value.shape[:2], -1), value.shape
                rows.setdefault(name, []).append(np.stack([flat.min(2), flat.max(2), flat.mean(2)]))
    return {name: Seen(*np.concatenate(parts, 1, dtype=np.float64)) for name, parts in rows.items()}, shapes
