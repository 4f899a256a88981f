"""The first paper's four ways to load an ensemble. Each is measured in a process of its own, on the same ensembles."""

import math
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edged.card import model_folders, read_card
from edged.models.batching import Seat
from edged.models.cache import GraphCache
from edged.models.machine import tune_allocator
from edged.models.model import Runtime, load_model
from edged.models.network import Network
from edged.models.residency import Residency

SCHEMES = ("resident (LD-W)", "lazy (LD-NW)", "LD-OBO", "LD-PAR")

Ensemble = Sequence[Path]


class Cost(NamedTuple):
    peak_mb: float
    mean_ms: float


def peak_mb(pid: int | str = "self") -> float:
    """The most memory that a process has held, mapped pages included. Only Linux tells."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) * 1024 / 1e6


def measure(scheme: str, pool: Path, size: int, cache: Path) -> Cost:
    with ProcessPoolExecutor(1, get_context("spawn")) as child:
        return child.submit(_measure, scheme, model_folders(pool), size, cache).result()


def _measure(scheme: str, models: list[Path], size: int, cache: Path) -> Cost:
    tune_allocator(1)
    if scheme in SCHEMES[:2]:
        residency = Residency(max_models=math.inf if scheme == SCHEMES[0] else size)
        run = _ours(models, Runtime(GraphCache(cache, cuda=False), residency))
    else:
        run = _one_by_one if scheme == "LD-OBO" else _Parallel()
    first, *ensembles = _ensembles(models, size)
    run(first)
    started = time.perf_counter()
    for ensemble in ensembles:
        run(ensemble)
    return Cost(peak_mb(), (time.perf_counter() - started) * 1000 / len(ensembles))


def _ensembles(models: list[Path], size: int) -> list[Ensemble]:
    """One to start from, and then a random round in which every model runs equally often."""
    chance, count = random.Random(size), len(models)
    ring = chance.sample(models, count) * 2
    ensembles: list[Ensemble] = [chance.sample(ring[at : at + size], size) for at in chance.sample(range(count), count)]
    return [ensembles[-1], *ensembles]


def _pixels(size: tuple[int, int]) -> NDArray[np.uint8]:
    return np.full((size[1], size[0], 3), 128, np.uint8)


def _ours(folders: list[Path], runtime: Runtime) -> Callable[[Ensemble], None]:
    models = {folder: load_model(folder, read_card(folder), runtime) for folder in folders}

    def run(ensemble: Ensemble) -> None:
        for model in map(models.__getitem__, ensemble):
            seat = Seat(_pixels(model.card.preprocess.size))
            for stage in range(len(model.card.stages)):
                model.run(seat, stage)

    return run


def _open(folder: Path) -> Network:
    return Network.open(folder, read_card(folder))


def _predict(network: Network) -> None:
    network.predict(_pixels(network.card.preprocess.size)[None])


def _one_by_one(ensemble: Ensemble) -> None:
    for folder in ensemble:
        _predict(_open(folder))


class _Parallel:
    """Keeps the last ensemble, and loads what the next one lacks side by side."""

    def __init__(self) -> None:
        self._open: dict[Path, Network] = {}

    def __call__(self, ensemble: Ensemble) -> None:
        self._open = {folder: network for folder, network in self._open.items() if folder in ensemble}
        missing = [folder for folder in ensemble if folder not in self._open]
        with ThreadPoolExecutor(len(ensemble)) as threads:
            self._open.update(zip(missing, threads.map(_open, missing), strict=True))
        for folder in ensemble:
            _predict(self._open[folder])
