"""Resizes and crops a picture as a card says. The graph does the normalising."""

from collections.abc import Iterable

import numpy as np
import pic_scale
from numpy.typing import NDArray
from PIL import Image

from edged.card import Preprocess

_MAX_ASPECT = 4  # Beyond this, the ends that the crop discards are cut before resizing.


def side_needed(preprocesses: Iterable[Preprocess]) -> int:
    """The shortest side at which a photo still loses nothing for any of these models."""
    return max(max(preprocess.resize) for preprocess in preprocesses)


def prepare(image: Image.Image, preprocess: Preprocess) -> NDArray[np.uint8]:
    """An RGB picture as (height, width, 3) pixels, rounded as torchvision's Resize and CenterCrop round."""
    width, height = preprocess.resize
    if not preprocess.stretch:
        longest = _MAX_ASPECT * min(image.size) * max(width, height) // min(width, height)
        image = _centre(image, min(image.width, longest), min(image.height, longest))
        width, height = (
            max(width, height * image.width // image.height),
            max(height, width * image.height // image.width),
        )
    return np.asarray(_centre(_resize(image, (width, height), preprocess.interpolation), *preprocess.size))


def _resize(image: Image.Image, size: tuple[int, int], interpolation: str) -> Image.Image:
    if image.size == size:
        return image
    if interpolation == "bicubic":  # Three times Pillow's speed. Its other filters differ from Pillow's.
        resized: Image.Image = pic_scale.resize(image, size, pic_scale.Resampling.BICUBIC)
        return resized
    return image.resize(size, Image.Resampling[interpolation.upper()])


def _centre(image: Image.Image, width: int, height: int) -> Image.Image:
    if image.size == (width, height):
        return image
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))
