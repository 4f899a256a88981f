"""The baseline with no server: one process per core, each running the plain classifier in a loop."""

import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.synchronize import Barrier
from pathlib import Path

from edged_bench.load import Window
from edged_bench.race.laps import Lap, Runner, runner
from edged_bench.race.peers.plain import Classifier

_worker: tuple[Classifier, Sequence[bytes], Barrier]  # Set in each child.


@contextmanager
def plain_loop(models: Sequence[Path], cores: int, photos: Sequence[bytes]) -> Iterator[Runner]:
    context = multiprocessing.get_context("spawn")  # Forking after gRPC has started hangs.
    with ProcessPoolExecutor(cores, context, _load, (models, photos, context.Barrier(cores))) as processes:

        def run(lap: Lap) -> Window[int]:
            windows = list(processes.map(_run, [lap] * cores, range(cores), [cores] * cores))
            calls = [call for window in windows for call in window.calls]
            return Window(calls, max(window.start_s for window in windows), min(window.end_s for window in windows))

        run(Lap(cores, seconds=0, warmup_s=0, at_least=cores))  # Every process is loaded before any lap.
        yield run


def _load(models: Sequence[Path], photos: Sequence[bytes], barrier: Barrier) -> None:
    global _worker
    _worker = Classifier(models), photos, barrier


def _run(lap: Lap, worker: int, workers: int) -> Window[int]:
    classifier, photos, barrier = _worker
    barrier.wait()
    run = runner(lambda turn: classifier.classify(photos[(turn * workers + worker) % len(photos)]), int)
    window = run(lap._replace(concurrency=1, at_least=lap.at_least // workers))
    calls = [call._replace(number=call.number * workers + worker) for call in window.calls]
    return Window(calls, window.start_s, window.end_s)
