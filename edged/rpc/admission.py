"""The one bounded queue between the event loop and the worker threads. A refusal is immediate."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from edged.engine import Answer, Request
from edged.errors import DeadlineError, OverloadedError

_SERVICE_MEMORY = 50  # The time that a photo takes is about the mean of this many.
_SWAMPED_S = 1  # Calls arrive in bursts, so a queue that has just refused one counts as full for this long.
_WAIT_SHARE = 0.5  # Of a caller's time, the most that it may expect to spend in the queue.


@dataclass(frozen=True)
class Limits:
    workers: int
    queue_size: int
    queue_bytes: int


@dataclass(slots=True)
class _Job:
    request: Request
    future: asyncio.Future[tuple[Answer, float]]
    queued: float


class Admission:
    """All but `_work` runs on the event loop, which alone changes the counts."""

    def __init__(self, infer: Callable[[Request, float], Answer], limits: Limits) -> None:
        self._infer, self._limits = infer, limits
        self._queue: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._jobs = 0  # Waiting or in work.
        self._bytes = 0
        self._service_s = 0.0
        self._swamped_until = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        """Leaving waits for the work in hand, so nothing touches the engine afterwards."""
        loop = asyncio.get_running_loop()
        threads = [
            threading.Thread(target=self._work, args=(loop,), name="worker") for _ in range(self._limits.workers)
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            for _ in threads:
                self._queue.put(None)
            for thread in threads:
                thread.join()

    async def submit(self, request: Request) -> tuple[Answer, float]:
        """The answer, and the milliseconds that it waited."""
        self.check_room(request.remaining_ms() / 1000)
        if self._jobs and self._bytes + len(request.image) > self._limits.queue_bytes:
            raise self._refusal(f"the queue is full, with {self._bytes:,} bytes")
        job = _Job(request, asyncio.get_running_loop().create_future(), time.monotonic())
        self._jobs += 1
        self._bytes += len(request.image)
        self._queue.put(job)
        try:
            return await job.future
        except asyncio.CancelledError:
            request.deadline = 0
            raise

    def check_room(self, remaining_s: float) -> None:
        """Refuse a call that has no chance, which can be known before its bytes are read."""
        waiting = self._jobs - self._limits.workers
        if waiting >= self._limits.queue_size:
            raise self._refusal(f"the queue is full, with {waiting} photos")
        wait_s = self._wait_s(waiting + 1)
        if waiting > 0 and wait_s > _WAIT_SHARE * (remaining_s - self._service_s):
            raise self._refusal(
                f"the queue is {wait_s * 1000:.0f} ms long, too long for a deadline {remaining_s * 1000:.0f} ms away"
            )

    def _refusal(self, cause: str) -> OverloadedError:
        self._swamped_until = time.monotonic() + _SWAMPED_S
        return OverloadedError(f"{cause}: retry after a pause")

    def _wait_s(self, waiting: int) -> float:
        return waiting * self._service_s / self._limits.workers

    def _load(self, job: _Job) -> float:
        """How near the next caller like this one is to being refused, from 0 to 1."""
        if time.monotonic() < self._swamped_until:
            return 1.0
        waiting, patience_s = self._queue.qsize(), _WAIT_SHARE * max(job.request.deadline - job.queued, 1e-3)
        by_bytes = (self._bytes - len(job.request.image)) / self._limits.queue_bytes if waiting else 0
        return min(1.0, max(waiting / self._limits.queue_size, self._wait_s(waiting) / patience_s, by_bytes))

    def _work(self, loop: asyncio.AbstractEventLoop) -> None:
        while job := self._queue.get():
            loop.call_soon_threadsafe(self._finish, job, *self._run(job))
            del job  # Or an idle worker would keep its last photo.

    def _run(self, job: _Job) -> tuple[Answer | Exception, float, float]:
        started = time.monotonic()
        try:
            if started >= job.request.deadline:
                raise DeadlineError("the deadline passed while the photo waited in the queue")
            return self._infer(job.request, self._load(job)), started, time.monotonic()
        except Exception as error:
            return error, started, time.monotonic()

    def _finish(self, job: _Job, result: Answer | Exception, started: float, ended: float) -> None:
        self._jobs -= 1
        self._bytes -= len(job.request.image)
        if isinstance(result, Answer):
            self._service_s += (ended - started - self._service_s) / (_SERVICE_MEMORY if self._service_s else 1)
        if job.future.cancelled():
            return
        if isinstance(result, Answer):
            job.future.set_result((result, (started - job.queued) * 1000))
        else:
            job.future.set_exception(result)
