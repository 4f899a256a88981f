"""The load generator's arithmetic, and what a stall does to it."""

import signal
import threading
import time
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import daemon, photo

from edged import Access
from edged_bench import load
from edged_bench.callers import INFER, grpc_caller, infer_requests
from edged_bench.load import TIMED_OUT, Call, CallError, Load, Window

STALL_S = 1


def test_a_stalled_server_raises_the_reported_p99(pool):
    with (
        daemon(pool, "--queue-size", 500) as (server, _),
        grpc_caller(server.address, INFER, infer_requests([photo()]), 60, Access()) as send,
    ):

        def stalling(number):
            if number == 10:
                server.process.send_signal(signal.SIGSTOP)
                threading.Timer(STALL_S, server.process.send_signal, [signal.SIGCONT]).start()
            return send(number)

        calm, stalled = (Load(each, 1.2, 0).poisson(50, timeout_s=60).speed() for each in (send, stalling))
    assert not calm.errors and not stalled.errors
    assert stalled.p99_ms > max(calm.p99_ms, 900 * STALL_S)
    assert stalled.p50_ms > 200 * STALL_S  # Everyone who arrived during the stall waited, not only the first.


def test_calls_held_up_in_the_generator_are_timed_from_when_they_were_due(monkeypatch):
    monkeypatch.setattr(load, "MAX_IN_FLIGHT", 1)
    window = Load(lambda number: time.sleep(0.5 * (number == 0)), 0.3, 0).poisson(200, timeout_s=60)
    assert len(window.calls) > 30
    assert min(call.done_s - call.due_s for call in window.calls) > 0.2


def test_arrivals_have_the_rate_asked_for_and_exponential_gaps():
    due_s = sorted(call.due_s for call in Load(int, 0.2, 0).poisson(5000, timeout_s=60).calls)
    assert len(due_s) == pytest.approx(1000, rel=0.1)
    longer_than_the_mean = sum(b - a > 1 / 5000 for a, b in pairwise(due_s)) / len(due_s)
    assert longer_than_the_mean == pytest.approx(0.368, abs=0.05)


def test_the_warm_up_and_refusals_do_not_flatter_the_figures():
    calls = [
        Call(0, 0, 0.9, b"", None),
        *(Call(1, 1, 1.001, None, "RESOURCE_EXHAUSTED") for _ in range(50)),
        Call(2, 1, 1.25, b"", None),
        Call(3, 1, 1.5, b"", None),
        Call(4, 2, 12, None, TIMED_OUT),
    ]
    speed = Window(calls, 1, 3).speed()
    assert (speed.throughput, speed.p50_ms, speed.p99_ms) == (1, 500, 10_000)
    assert speed.errors == {"RESOURCE_EXHAUSTED": 50, TIMED_OUT: 1}


@given(st.integers(1, 8), st.integers(1, 60))
def test_a_closed_loop_makes_each_call_once_and_counts_each_failure(concurrency, at_least):
    def send(number):
        if number % 3 == 0:
            raise CallError("UNAVAILABLE")
        return number

    window = Load(send, 0, 0).closed_loop(concurrency, at_least)
    assert sorted(call.number for call in window.calls) == list(range(at_least))
    assert window.speed().errors == {"UNAVAILABLE": (at_least + 2) // 3}
