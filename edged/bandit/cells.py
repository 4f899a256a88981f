"""Where a photo's context falls: in one of `adaptive`'s nine cells, or in a cell of the first paper's grid."""

import math
from bisect import bisect
from typing import NamedTuple

import numpy as np


class Context(NamedTuple):
    resolution: float  # The side, in pixels, of a square with the photo's area.
    brightness: float
    contrast: float


_SIZES, _SIZE_EDGES_PX = ("small", "medium", "large"), (128, 256)
_LIGHTS, _DARK_BELOW, _FLAT_BELOW = ("dark", "low-contrast", "well-lit"), 0.15, 0.08
NAMES = tuple(f"{size}, {light}" for size in _SIZES for light in _LIGHTS)
CELLS = len(NAMES)

_SIZE, _LIGHT = np.divmod(np.arange(CELLS), len(_LIGHTS))
# How many moves of one size, or one kind of light, lie between two cells.
DISTANCE = abs(_SIZE[:, None] - _SIZE) + abs(_LIGHT[:, None] - _LIGHT)


def cell_of(context: Context) -> int:
    light = 0 if context.brightness < _DARK_BELOW else 1 if context.contrast < _FLAT_BELOW else 2
    return bisect(_SIZE_EDGES_PX, context.resolution) * len(_LIGHTS) + light


_SMALLEST_PX, _OCTAVES = 32, 4
_MAX_CONTRAST = 0.5


class Grid(NamedTuple):
    """The first `features` of the context, each scaled to 0..1 and cut into `side` equal parts."""

    features: int
    side: int

    @property
    def cells(self) -> int:
        return int(self.side**self.features)

    def cell_of(self, context: Context) -> int:
        size = math.log2(max(context.resolution, 1) / _SMALLEST_PX) / _OCTAVES
        cell = 0
        for value in (size, context.brightness, context.contrast / _MAX_CONTRAST)[: self.features]:
            cell = cell * self.side + min(max(int(value * self.side), 0), self.side - 1)
        return cell

    def name(self, cell: int) -> str:
        size, *others = (int(part) for part in np.unravel_index(cell, (self.side,) * self.features))
        low, high = (round(_SMALLEST_PX * 2 ** (_OCTAVES * edge / self.side)) for edge in (size, size + 1))
        parts = [f"over {low} px" if size == self.side - 1 else f"{low if size else 0} to {high} px"]
        for part, (feature, scale) in zip(others, (("brightness", 1), ("contrast", _MAX_CONTRAST)), strict=False):
            parts.append(f"{feature} {scale * part / self.side:.2f} to {scale * (part + 1) / self.side:.2f}")
        return ", ".join(parts)
