"""The whole request. Imaging, models and the bandit meet here."""

import math
import random
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from edged.bandit import Context, Ticket, Verdict, seal
from edged.bandit.plan import best
from edged.card import Preprocess
from edged.errors import DeadlineError, ModelError
from edged.imaging import MAX_PIXELS, decode, prepare
from edged.lineup import Lineup
from edged.models.batching import Seat
from edged.models.network import Probabilities
from edged.models.pool import Member
from edged.state.store import State


@dataclass(slots=True)
class Request:
    image: bytes
    top_k: int = 5
    audit: bool = False
    deadline: float = math.inf  # By `time.monotonic`. Another thread sets it to 0 when the caller has gone.

    def remaining_ms(self) -> float:
        return (self.deadline - time.monotonic()) * 1000


class Answer(NamedTuple):
    ticket: str
    predictions: list[tuple[str, int, float]]  # Label, class index and score, best first.
    models: list[str]
    decode_ms: float
    models_ms: float
    policy_ms: float


class Engine:
    """Any thread may call it. Assigning `lineup` swaps the pool."""

    def __init__(self, lineup: Lineup, state: State, max_pixels: int = MAX_PIXELS) -> None:
        self.lineup = lineup
        self.state = state
        self._max_pixels = max_pixels
        self._ids = random.Random()  # Ids need only differ: the signature is what cannot be guessed.

    def infer(self, request: Request, load: float = 0.0) -> Answer:
        lineup, started = self.lineup, time.perf_counter()
        photo = decode(request.image, lineup.side, self._max_pixels)
        context = Context(*photo.context(lineup.side))
        decoded = time.perf_counter()

        plan = lineup.bandit.plan(context, load=load, audit=request.audit)
        visit = _Visit(photo.image)
        while (step := plan.next(request.remaining_ms())) is not None:
            if request.remaining_ms() <= 0:
                raise DeadlineError("the deadline passed before the answer was ready")
            plan.tell(visit.run(*lineup.steps[step]))
        scores, trace = plan.finish()

        ticket = Ticket(self._ids.randbytes(12), int(self.state.clock()), lineup.labels.id, trace)
        sealed = seal(ticket, self.state.signing_key)
        top = [
            (lineup.labels.names[index], index, score)
            for index, score in zip(*best(scores, request.top_k), strict=True)
        ]
        decode_ms, rest_ms = (decoded - started) * 1000, (time.perf_counter() - decoded) * 1000
        return Answer(sealed, top, list(visit.answered), decode_ms, visit.cost_ms, rest_ms - visit.cost_ms)

    def read_feedback(self, text: str, said: str | int | bool) -> tuple[Ticket, Verdict]:
        """Check a label, class index or thumb against its ticket, ready for `State.record`."""
        ticket, labels = self.state.read_ticket(text)
        if isinstance(said, bool):
            return ticket, Verdict(correct=said)
        return ticket, Verdict(labels.index(said) if isinstance(said, str) else labels.check(said))


class _Visit:
    """One photo's way through the models. No resize and no stage is done twice."""

    def __init__(self, image: Image) -> None:
        self.answered: dict[str, None] = {}
        self.cost_ms = 0.0
        self._image = image
        self._pixels: dict[Preprocess, NDArray[np.uint8]] = {}
        self._seats: dict[str, Seat] = {}

    def run(self, member: Member, stage: int) -> Probabilities | None:
        """None if the model fails, which leaves it out of this answer."""
        started, card = time.perf_counter(), member.card
        if card.id not in self._seats:
            if card.preprocess not in self._pixels:
                self._pixels[card.preprocess] = prepare(self._image, card.preprocess)
            self._seats[card.id] = Seat(self._pixels[card.preprocess])
        try:
            probabilities = member.model.run(self._seats[card.id], stage)
            self.answered[member.name] = None
            return probabilities
        except ModelError:
            self.answered.pop(member.name, None)
            return None
        finally:
            self.cost_ms += (time.perf_counter() - started) * 1000
