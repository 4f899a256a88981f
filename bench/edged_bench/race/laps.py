"""What every entrant provides: once started, it runs a lap and says what it answered."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from edged_bench.load import Call, Load, Window

R = TypeVar("R")


class Lap(NamedTuple):
    concurrency: int
    seconds: float
    warmup_s: float
    at_least: int  # Calls, however long they take.


Runner = Callable[[Lap], Window[int]]  # Each reply is a class index.


def runner(send: Callable[[int], R], class_of: Callable[[R], int]) -> Runner:
    """Drive `send` with the load generator, and read its replies once the clock has stopped."""

    def run(lap: Lap) -> Window[int]:
        window = Load(send, lap.seconds, lap.warmup_s).closed_loop(lap.concurrency, lap.at_least)
        calls = [
            Call(number, due_s, done_s, None if reply is None else class_of(reply), error)
            for number, due_s, done_s, reply, error in window.calls
        ]
        return Window(calls, window.start_s, window.end_s)

    return run
