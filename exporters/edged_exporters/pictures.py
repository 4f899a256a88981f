"""The pictures that an export is tested on."""

import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edged.card import Preprocess
from edged.console import progress
from edged.errors import InvalidInputError
from edged.folders import photo_files
from edged.imaging import decode, prepare, side_needed
from edged_exporters.draft import Pixels

CALIBRATION_PHOTOS = 32
HELD_OUT_PHOTOS = 200
_MAX_PHOTO_BYTES = 100_000_000  # Larger files are videos and archives.


@dataclass(frozen=True)
class Sample:
    """No photo is in both parts."""

    calibration: Pixels
    held_out: Pixels


def sample(folder: Path, preprocess: Preprocess) -> Sample:
    """A repeatable draw from the whole folder, which passes over copies and whatever is not a photo."""
    files = photo_files(folder)
    random.Random(0).shuffle(files)
    found: dict[bytes, Pixels] = {}
    for path in progress(files, "Reading photos"):
        try:
            if path.stat().st_size <= _MAX_PHOTO_BYTES:
                pixels = prepare(decode(path.read_bytes(), side_needed([preprocess])).image, preprocess)
                found[pixels.tobytes()] = pixels
        except (InvalidInputError, OSError):
            continue
        if len(found) == CALIBRATION_PHOTOS + HELD_OUT_PHOTOS:
            break
    if not found:
        raise InvalidInputError(f"{folder} holds no readable photo: name a folder of photos like those you will serve")
    photos = np.stack(list(found.values()))
    return Sample(*np.split(photos, [min(CALIBRATION_PHOTOS, len(photos) // 4)]))


def patterns(preprocess: Preprocess) -> Pixels:
    """Six tilings, from fine to coarse. They are nobody's photos, and they compress to almost nothing.

    Half have only the strongest colours, which drive the integer sums hard enough to show saturation.
    """
    width, height = preprocess.size
    draws, pictures = random.Random(0), []
    for index, tiles in enumerate((128, 64, 32, 16, 8, 4)):
        colours = np.frombuffer(draws.randbytes(16 * 16 * 3), np.uint8).reshape(16, 16, 3)
        rows, columns = (np.arange(side) * min(tiles, side) // side % 16 for side in (height, width))
        pictures.append((colours if index % 2 else colours // 128 * 255)[np.ix_(rows, columns)])
    return np.stack(pictures)
