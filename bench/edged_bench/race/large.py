"""9 MP JPEGs made from smaller photos, since few that large come with labels."""

import hashlib
import io
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edged.disk import write_atomically
from edged.imaging import decode

_SIZE = (3464, 2598)
_GRAIN = 8  # Grey levels. Without grain a file would be far smaller than a camera's, and far quicker to decode.
_QUALITY = 92


def enlarged(photo: bytes, cache_folder: Path) -> bytes:
    path = cache_folder / f"{hashlib.sha256(photo + repr((_SIZE, _GRAIN, _QUALITY)).encode()).hexdigest()[:16]}.jpg"
    if not path.exists():
        pixels = np.asarray(decode(photo).image.resize(_SIZE, Image.Resampling.BILINEAR))
        Image.fromarray(pixels.clip(0, 255 - _GRAIN) + _grain()).save(encoded := io.BytesIO(), "JPEG", quality=_QUALITY)
        cache_folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, encoded.getvalue())
    return path.read_bytes()


@cache
def _grain() -> NDArray[np.uint8]:
    return np.random.default_rng(0).integers(0, _GRAIN, (*_SIZE[::-1], 1), np.uint8, endpoint=True)
