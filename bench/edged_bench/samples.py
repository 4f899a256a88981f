"""The photos that a benchmark sends, held in memory so that the disk is never timed."""

import functools
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from edged.console import err, printable
from edged.errors import InvalidInputError
from edged.folders import photo_files
from edged.imaging.decoding import FORMATS
from edged.labels import LabelSet

MAX_BYTES = 1_000_000_000


class Sample(NamedTuple):
    photo: bytes
    label: int | None


def read_samples(source: Path, labels: Sequence[str] | None, limit: int) -> list[Sample]:
    """Up to `limit` photos from a file or a folder, in a shuffled order that is the same every time.

    A photo is labelled by the subfolder of `source` that holds it, if that has a class's name or index.
    """
    files = [source] if source.is_file() else photo_files(source)
    random.Random(0).shuffle(files)
    complaints: list[str] = []
    class_of = functools.cache(functools.partial(_class_of, LabelSet(labels or ()), complaints))
    samples, skipped, room = list[Sample](), [], MAX_BYTES
    for file in files:
        if len(samples) == limit:
            break
        if not _is_photo(file):
            skipped.append(file)
            continue
        if (room := room - file.stat().st_size) < 0:
            err.print(f"Using {len(samples):,} photos: more would not fit in {MAX_BYTES:,} bytes.")
            break
        folders = file.relative_to(source).parts[:-1]
        samples.append(Sample(file.read_bytes(), class_of(folders[0]) if folders and labels else None))
    if skipped:
        err.print(printable(f"Skipped {len(skipped):,} files that are not photos, such as {skipped[0]}."))
    if complaints:
        err.print(printable(f"Not scoring the photos of {len(complaints):,} folders. For one, {complaints[0]}"))
    if not samples:
        raise InvalidInputError(
            f"{source} holds no photo to send: give one, or a folder of them ({', '.join(FORMATS)})"
        )
    return samples


def accuracy(answers: Iterable[tuple[Sample, int]]) -> float | None:
    """The share of the labelled photos that were given their class."""
    marks = [sample.label == answer for sample, answer in answers if sample.label is not None]
    return sum(marks) / len(marks) if marks else None


def _class_of(labels: LabelSet, complaints: list[str], folder: str) -> int | None:
    try:
        return labels.index(folder)
    except InvalidInputError as error:
        could_be_a_name = any(name.isdecimal() for name in labels.names)
        if folder.isdecimal() and int(folder) < len(labels.names) and not could_be_a_name:
            return int(folder)
        complaints.append(str(error))
        return None


def _is_photo(file: Path) -> bool:
    try:
        Image.open(file, formats=FORMATS).close()
    except Exception:  # Pillow raises nearly anything on a damaged header.
        return False
    return True
