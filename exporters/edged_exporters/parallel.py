"""Runs photos through graphs on several cores. ONNX Runtime releases the GIL."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from edged.console import progress
from edged.models.machine import usable_cores

T = TypeVar("T")
R = TypeVar("R")

_MAX_THREADS = 4  # During calibration, each holds every feature map of one photo.


def each(work: Callable[[T], R], items: Sequence[T], description: str, alone: bool = False) -> Iterator[R]:
    """The results, in the order of the items."""
    with ThreadPoolExecutor(1 if alone else min(usable_cores(), _MAX_THREADS)) as pool:
        yield from progress(pool.map(work, items), description, len(items))
