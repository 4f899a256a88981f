"""Batches with no timer: whoever finds a model free runs it for everyone who is waiting."""

import threading
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from edged.errors import ModelError
from edged.models.network import Probabilities, Tensor, padded

RunStage = Callable[[int, Tensor], tuple[Probabilities, Tensor]]


class Batch:
    """Photos that go through a model together. A stage runs once for all of them, when the first one asks.

    The features between stages are therefore never split, and stay on the device that made them.
    """

    def __init__(self, run: RunStage, pixels: NDArray[np.uint8], pad_to: int) -> None:
        self.shared = len(pixels) > 1
        self._run = run
        self._carried: Tensor = padded(pixels, pad_to)
        self._exits: list[Probabilities] = []
        self._failure: str | None = None
        self._lock = threading.Lock()

    def exit(self, stage: int) -> Probabilities:
        if stage >= len(self._exits):
            self.advance(stage)
        if stage >= len(self._exits):
            raise ModelError(self._failure)
        return self._exits[stage]

    def advance(self, stage: int) -> None:
        with self._lock:
            while len(self._exits) <= stage and self._failure is None:
                try:
                    probabilities, self._carried = self._run(len(self._exits), self._carried)
                    self._exits.append(probabilities)
                except ModelError as error:
                    self._failure = str(error)


class Seat:
    """One photo's place in a batch."""

    __slots__ = ("batch", "pixels", "row")

    def __init__(self, pixels: NDArray[np.uint8]) -> None:
        self.pixels = pixels
        self.batch: Batch | None = None
        self.row = 0


class Batcher:
    def __init__(self, run: RunStage, max_size: int, pad_to: int) -> None:
        self._run, self._max_size, self._pad_to = run, max_size, pad_to
        self._waiting: list[Seat] = []
        self._busy = False
        self._changed = threading.Condition()

    def exit(self, seat: Seat, stage: int) -> Probabilities:
        """A photo's probabilities at one exit. If its batch fails it tries alone, so one photo cannot fail others."""
        batch = seat.batch or (self._alone(seat) if self._max_size == 1 else self._join(seat))
        try:
            row: Probabilities = batch.exit(stage)[seat.row]
        except ModelError:
            if not batch.shared:
                raise
            row = self._alone(seat).exit(stage)[0]
        return row

    def _alone(self, seat: Seat) -> Batch:
        seat.batch, seat.row = Batch(self._run, seat.pixels[None], self._pad_to), 0
        return seat.batch

    def _join(self, seat: Seat) -> Batch:
        with self._changed:
            self._waiting.append(seat)
            self._changed.wait_for(lambda: seat.batch or (not self._busy and self._waiting[0] is seat))
            if seat.batch:
                return seat.batch
            seats, self._waiting = self._waiting[: self._max_size], self._waiting[self._max_size :]
            self._busy = True
        batch = Batch(self._run, np.stack([other.pixels for other in seats]), self._pad_to)
        try:
            batch.advance(0)
        finally:
            with self._changed:
                for row, other in enumerate(seats):
                    other.batch, other.row = batch, row
                self._busy = False
                self._changed.notify_all()
        return batch
