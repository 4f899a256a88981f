"""Resizes and crops a picture as a card says. The graph does the normalising."""

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pic_scale
from numpy.typing import NDArray
from PIL import Image

from edged.card import Preprocess

_FILTER_REACH = 3  # In pixels of the coarser picture. Lanczos reaches the farthest.
_CUTS_TRIED = 32
_WASTE_PRICE = 0.002  # Resizing a pixel in vain is as bad as shifting the picture by this much of one.


def side_needed(preprocesses: Iterable[Preprocess]) -> int:
    """The shortest side at which a photo still loses nothing for any of these models."""
    return max(max(preprocess.resize) for preprocess in preprocesses)


def prepare(image: Image.Image, preprocess: Preprocess) -> NDArray[np.uint8]:
    """An RGB picture as (height, width, 3) pixels, framed as torchvision's Resize and CenterCrop frame it."""
    width, height = preprocess.resize
    if not preprocess.stretch:
        width, height = (
            max(width, height * image.width // image.height),
            max(height, width * image.height // image.width),
        )
    left, right, width, x = _window(image.width, width, preprocess.size[0], preprocess.round_down)
    top, bottom, height, y = _window(image.height, height, preprocess.size[1], preprocess.round_down)
    if (right - left, bottom - top) != image.size:
        image = image.crop((left, top, right, bottom))
    pixels = np.asarray(_resize(image, (width, height), preprocess.interpolation))
    return np.ascontiguousarray(pixels[y : y + preprocess.size[1], x : x + preprocess.size[0]])


@lru_cache(4096)
def _window(length: int, scaled: int, kept: int, round_down: bool) -> tuple[int, int, int, int]:
    """Along one axis: the span worth resizing, its length afterwards, and where the centre crop then starts."""
    before = (scaled - kept) // 2 if round_down else round((scaled - kept) / 2)
    (start, first), (end, last) = (_cut(length, scaled, unused) for unused in (before, scaled - kept - before))
    return start, length - end, scaled - first - last, before - first


def _cut(length: int, scaled: int, unused: int) -> tuple[int, int]:
    """How much of an edge to drop, before and after scaling. It falls where the two grids of pixels nearly meet."""
    zoom = scaled / length
    most = max(math.floor(unused / zoom - _FILTER_REACH * max(1, 1 / zoom)), 0)
    cuts = [0, *range(max(most - _CUTS_TRIED, 1), most + 1)]
    cut = min(cuts, key=lambda cut: abs(math.remainder(cut * zoom, 1)) - _WASTE_PRICE * cut * zoom)
    return cut, round(cut * zoom)


def _resize(image: Image.Image, size: tuple[int, int], interpolation: str) -> Image.Image:
    if image.size == size:
        return image
    if interpolation == "bicubic":  # Three times Pillow's speed. Its other filters differ from Pillow's.
        resized: Image.Image = pic_scale.resize(image, size, pic_scale.Resampling.BICUBIC)
        return resized
    return image.resize(size, Image.Resampling[interpolation.upper()])
