"""The load generator. It often shares its cores with the server, so it keeps replies as bytes until it is done."""

import itertools
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

R = TypeVar("R")

MAX_CALLS = 1_000_000
MAX_IN_FLIGHT = 512
TIMED_OUT = "DEADLINE_EXCEEDED"


class CallError(Exception):
    """A call failed. The one argument is its status code."""


class Call(NamedTuple, Generic[R]):
    number: int  # Counts up from 0. The caller maps it to a photo.
    due_s: float  # When it should have been sent, which under a stall is before it was.
    done_s: float
    reply: R | None
    error: str | None


@dataclass(frozen=True)
class Speed:
    throughput: float  # Answers a second.
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    errors: dict[str, int]


@dataclass(frozen=True)
class Window(Generic[R]):
    """Every call made, those of the warm-up included, and the span that counts."""

    calls: list[Call[R]]
    start_s: float
    end_s: float

    def timed(self) -> list[Call[R]]:
        """A call that ends after the window counts too, or a stall at the end would be hidden."""
        return [call for call in self.calls if call.done_s >= self.start_s]

    def speed(self) -> Speed:
        """Percentiles cover answers and timeouts. Refusals are quick, and would flatter them."""
        calls = self.timed()
        waits_ms = [1000 * (call.done_s - call.due_s) for call in calls if call.error in (None, TIMED_OUT)]
        p50, p95, p99 = np.percentile(waits_ms, [50, 95, 99], method="higher").tolist() if waits_ms else [None] * 3
        answered = sum(call.error is None and call.done_s <= self.end_s for call in calls)
        errors = Counter(call.error for call in calls if call.error)
        return Speed(answered / (self.end_s - self.start_s), p50, p95, p99, dict(errors))


@dataclass(frozen=True)
class Load(Generic[R]):
    send: Callable[[int], R]  # Makes the numbered call. Many threads run it at once.
    seconds: float
    warmup_s: float
    follow_up: Callable[[int, R], None] | None = None  # Runs after an answer, outside its latency.

    def closed_loop(self, concurrency: int, at_least: int = 0) -> Window[R]:
        """Each caller sends as soon as it has its answer. The window grows until `at_least` calls are made."""
        numbers, calls, stopped = itertools.count(), list[Call[R]](), threading.Event()
        start_s = time.perf_counter() + self.warmup_s

        def keep_calling() -> float:
            while True:
                number, now_s = next(numbers), time.perf_counter()
                if stopped.is_set() or number >= MAX_CALLS or (now_s >= start_s + self.seconds and number >= at_least):
                    return now_s
                calls.append(self._call(number, now_s))

        with ThreadPoolExecutor(concurrency) as threads:
            try:
                first_idle_s = min(
                    caller.result() for caller in [threads.submit(keep_calling) for _ in range(concurrency)]
                )
            finally:
                stopped.set()
        if first_idle_s <= start_s:  # The warm-up used up every call allowed.
            return Window(calls, start_s - self.warmup_s, first_idle_s)
        return Window(calls, start_s, first_idle_s)

    def poisson(self, rate: float, timeout_s: float, seed: int = 0) -> Window[R]:
        """Calls arrive at random whether or not earlier ones have ended, and each is timed from when it was due."""
        calls: list[Call[R]] = []

        def call(number: int, due_s: float) -> None:
            now_s = time.perf_counter()
            expired = now_s - due_s > timeout_s  # It waited that long for one of the threads.
            calls.append(Call(number, due_s, now_s, None, TIMED_OUT) if expired else self._call(number, due_s))

        origin_s = time.perf_counter()
        threads = ThreadPoolExecutor(MAX_IN_FLIGHT)
        try:
            pending = []
            for number, offset_s in enumerate(_arrivals(rate, self.warmup_s + self.seconds, seed)):
                if (early_s := origin_s + offset_s - time.perf_counter()) > 0:
                    time.sleep(early_s)
                pending.append(threads.submit(call, number, origin_s + offset_s))
            for future in pending:
                future.result()
        finally:
            threads.shutdown(cancel_futures=True)
        return Window(calls, origin_s + self.warmup_s, origin_s + self.warmup_s + self.seconds)

    def _call(self, number: int, due_s: float) -> Call[R]:
        try:
            reply = self.send(number)
        except CallError as error:
            return Call(number, due_s, time.perf_counter(), None, error.args[0])
        call = Call(number, due_s, time.perf_counter(), reply, None)
        if self.follow_up:
            self.follow_up(number, reply)
        return call


def _arrivals(rate: float, seconds: float, seed: int) -> Iterator[float]:
    generator = random.Random(seed)
    offsets_s = itertools.accumulate(generator.expovariate(rate) for _ in range(MAX_CALLS))
    return itertools.takewhile(lambda offset_s: offset_s < seconds, offsets_s)
