"""A model ready to serve: cached, warm, and with its cost on this machine measured."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from edged.card import Card
from edged.errors import ModelError
from edged.models.batching import Batcher, Seat
from edged.models.cache import GraphCache
from edged.models.network import Network, Probabilities, Tensor
from edged.models.residency import Residency

_COST_MEMORY = 50  # A cost is about the mean of this many runs.
_WARM_UP_RUNS = 3
_SETTLED_MS = 100  # On a CPU, a first run that takes this long is mostly arithmetic, and needs no second.
_COST_OUTLIER = 4  # One stall cannot make a model look dearer than this many times its cost.


@dataclass(frozen=True)
class Runtime:
    """What all the models of a daemon share."""

    cache: GraphCache
    residency: Residency
    max_batch: int = 1


class Model:
    """Safe from any thread. Statistics are updated without a lock, and may miss a run."""

    def __init__(self, card: Card, size_bytes: int, runtime: Runtime, load: Callable[[], Network]) -> None:
        self.card = card
        self.size_bytes = size_bytes
        self.costs_ms = [math.inf] * len(card.stages)  # Loading and waiting included.
        self.runs = [0] * len(card.stages)
        self.failures = 0
        self._cuda = runtime.cache.cuda
        self.last_failure = ""
        lease = partial(runtime.residency.lease, card.id, size_bytes, load)

        def run(stage: int, batch: Tensor) -> tuple[Probabilities, Tensor]:
            with lease() as network:
                return network.run(stage, batch)

        # cuDNN plans every convolution again whenever the batch size changes, which costs more than padding.
        pad_to = card.batch or (runtime.max_batch if runtime.cache.cuda else 1)
        self._batcher = Batcher(run, min(runtime.max_batch, card.batch or runtime.max_batch), pad_to)

    def run(self, seat: Seat, stage: int) -> Probabilities:
        """One photo's probabilities at one exit. Give the same seat to each later stage."""
        started = time.perf_counter()
        try:
            probabilities = self._batcher.exit(seat, stage)
            if probabilities.shape != (len(self.card.labels),):
                raise ModelError(f"stage {stage} gave shape {probabilities.shape} for {len(self.card.labels)} labels")
            if not 0.9 < probabilities.sum() < 1.1:
                raise ModelError(f"stage {stage} gave probabilities that sum to {probabilities.sum():.3g}")
        except ModelError as error:
            self.failures, self.last_failure = self.failures + 1, str(error)
            raise
        self._charge(stage, (time.perf_counter() - started) * 1000)
        return probabilities

    def warm_up(self, count_loading: bool) -> None:
        """Prove that every stage runs, and take a first measure of its cost."""
        width, height = self.card.preprocess.size
        pixels = np.random.default_rng(0).integers(96, 160, (height, width, 3), np.uint8)
        for _ in range(1 if count_loading else _WARM_UP_RUNS):
            seat = Seat(pixels)
            for stage in range(len(self.runs)):
                self.costs_ms[stage] = math.inf
                self.run(seat, stage)
            if sum(self.costs_ms) > _SETTLED_MS and not self._cuda:
                break
        self.runs = [0] * len(self.runs)

    def _charge(self, stage: int, cost_ms: float) -> None:
        self.runs[stage] += 1
        known = self.costs_ms[stage]
        if math.isinf(known):
            self.costs_ms[stage] = cost_ms
        else:
            share = 1 / min(self.runs[stage] + 1, _COST_MEMORY)
            self.costs_ms[stage] += share * (min(cost_ms, _COST_OUTLIER * known) - known)


def load_model(folder: Path, card: Card, runtime: Runtime) -> Model:
    cache = runtime.cache
    if cache.cuda and not card.runs_on_cuda:
        raise ModelError(
            "it has only int8 graphs, which CUDA cannot run: export it with --fp16 too, or use --device cpu"
        )
    graphs = card.graphs(cache.cuda)

    def prepare() -> int:
        try:
            return sum(cache.prepare(folder, graph) for graph in graphs)
        except OSError as error:
            raise ModelError(str(error)) from None

    def load() -> Network:
        try:
            return Network(card, [cache.open(graph) for graph in graphs])
        except ModelError:  # Someone may have cleared the cache since.
            prepare()
            return Network(card, [cache.open(graph) for graph in graphs])

    model = Model(card, prepare(), runtime, load)
    model.warm_up(count_loading=runtime.residency.bounded and not cache.cuda)
    return model
