"""Photos as a model sees them, by the daemon's own decoding and preprocessing."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from edged.card import Preprocess
from edged.console import progress
from edged.errors import InvalidInputError
from edged.imaging import Photo, decode, prepare, side_needed
from edged_training.dataset import Example
from edged_training.settings import Resolution

Pixels = NDArray[np.uint8]  # (photos, height, width, 3)

CHUNK_PHOTOS = 256


def open_photo(example: Example, resolution: Resolution, min_side: int) -> Photo:
    """A photo as it would arrive from a camera of that resolution."""
    try:
        photo = decode(example.path.read_bytes(), min_side)
    except InvalidInputError as error:
        raise InvalidInputError(f"{example.path} changed during the run: {error}") from None
    if resolution == "full":
        return photo
    width, height = map(int, resolution.split("x"))
    photo.image.thumbnail((width, height), Image.Resampling.BICUBIC)
    return Photo(photo.image, *photo.image.size)


def load(examples: Sequence[Example], preprocess: Preprocess, resolution: Resolution = "full") -> Pixels:
    side = side_needed([preprocess])
    threads = torch.get_num_threads() if side > 64 else 1  # On tiny pictures, threads only fight for the GIL.
    with ThreadPoolExecutor(threads) as pool:
        return np.stack(list(pool.map(lambda e: prepare(open_photo(e, resolution, side).image, preprocess), examples)))


def spool(examples: Sequence[Example], preprocess: Preprocess, folder: Path, resolution: Resolution = "full") -> Pixels:
    """Decode once for many epochs, into a nameless file: it may outgrow memory, and even a kill leaves no photo."""
    width, height = preprocess.size
    if not examples:
        return np.empty((0, height, width, 3), np.uint8)
    with tempfile.TemporaryFile(dir=folder) as file:
        for start in progress(range(0, len(examples), CHUNK_PHOTOS), "Decoding photos"):
            file.write(load(examples[start : start + CHUNK_PHOTOS], preprocess, resolution).data)
        file.flush()
        return np.memmap(file, np.uint8, "r", shape=(len(examples), height, width, 3))


def channel_statistics(pixels: Pixels) -> tuple[torch.Tensor, torch.Tensor]:
    """Each channel's mean and standard deviation in 0..1, from a sample of about ten million pixels."""
    sample = torch.tensor(pixels[:: max(1, pixels.size // 30_000_000)]).flatten(0, 2) / 255
    return sample.mean(0), sample.std(0).clamp_min(1 / 255)
