"""Starts one entrant, times it, and checks its answers."""

import time

import psutil

from edged.errors import EdgedError
from edged_bench.load import Window
from edged_bench.race.heats import Entrant, Heat
from edged_bench.race.laps import Lap
from edged_bench.race.results import Run
from edged_bench.samples import accuracy

_FEWEST_CALLS = 100  # With fewer, one answer more or less moves the throughput by over a percent or two.
_MAX_DIFFERING = 0.01  # Near ties may fall either way.


def time_entrant(row: str, heat: Heat, entrant: Entrant, concurrencies: list[int], seconds: float) -> list[Run]:
    """One lap at each concurrency, each after a warm-up of a fifth of its length."""
    photos, runs = len(heat.samples), []
    at_least = min(photos, _FEWEST_CALLS) if entrant.expected else photos
    with entrant.start() as run:
        for concurrency in concurrencies:
            cpu_s, callers_s = _cpu_s(), time.process_time()
            window = run(Lap(concurrency, seconds, seconds / 5, at_least))
            callers_s, cpu_s, speed = time.process_time() - callers_s, _cpu_s() - cpu_s, window.speed()
            score = accuracy(zip(heat.samples, _answers(window, entrant, photos), strict=True))
            if not speed.throughput:
                raise EdgedError(f"no photo was answered in {seconds:g} s: raise --seconds")
            runs.append(
                Run(
                    row=row,
                    models=entrant.models,
                    concurrency=concurrency,
                    photos=photos,
                    accuracy=score or 0,
                    throughput=speed.throughput,
                    p50_ms=speed.p50_ms or 0,
                    p99_ms=speed.p99_ms or 0,
                    cpu_ms=1000 * cpu_s / len(window.calls),
                    callers_ms=1000 * callers_s / len(window.calls) if entrant.served else None,
                )
            )
    return runs


def _answers(window: Window[int], entrant: Entrant, photos: int) -> list[int]:
    """Each photo's first answer, or the reference's where the entrant did not reach it."""
    if errors := [call.error for call in window.calls if call.error]:
        raise EdgedError(f"{len(errors)} of {len(window.calls)} calls failed, the first with {errors[0]}")
    served = {call.number: call.reply for call in window.calls if call.number < photos and call.reply is not None}
    expected = dict(enumerate(entrant.expected or ()))
    differing = sum(expected.get(number, answer) != answer for number, answer in served.items())
    if differing > _MAX_DIFFERING * len(served):
        raise EdgedError(f"{differing} of {len(served)} answers differ from those of the same code with no server")
    return [answer for _, answer in sorted((expected | served).items())]


def _cpu_s() -> float:
    """This process and all that it started."""
    me = psutil.Process()
    return float(sum(sum(process.cpu_times()[:4]) for process in (me, *me.children(recursive=True))))
