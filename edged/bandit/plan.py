"""One photo's way through the pool. Every policy's stopping, failing over and fusion happens here."""

import math
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import numpy as np

from edged.bandit.terms import Context, Outcome, Probabilities, Reason, Said, Step
from edged.errors import ModelError

TOP = 3  # The classes of each step that a trace keeps.
_FEW = 50  # For so few, one pass each is quicker than sorting.


class Leg(NamedTuple):
    """A step that a plan may take."""

    step: int
    weight: float  # Its vote in the fusion, above 0.
    enough: float = math.inf  # The margin between the best two classes at which to stop before this step.
    factors: Probabilities | None = None  # What to multiply its probabilities by.


class Route(NamedTuple):
    """What a policy decides for a photo."""

    legs: Sequence[Leg]
    costs_ms: Sequence[float]  # By step.
    reason: Reason = Reason.COMPLETE  # Why it ran what it ran, if it runs to the end.
    early: Reason = Reason.CONFIDENT  # Why, if a margin is enough.
    weight: float = 0.0  # The photos that it stands for, if it is an audit.
    panel: Container[str] = ()  # The models of an audit that may appear in plans. Their legs come first.
    # Given the first step's margin and the milliseconds that remain, another route to follow from there.
    detour: Callable[[float, float], "Route | None"] | None = None


def best(probabilities: Probabilities, count: int) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The most probable classes, and their probabilities. Ties are in class order."""
    if count > _FEW:
        order = np.argsort(-probabilities, kind="stable")[:count]
        return tuple(order.tolist()), tuple(probabilities[order].tolist())
    rest = probabilities.copy()
    classes, values = [], []
    for _ in range(min(count, len(rest))):
        index = int(rest.argmax())
        classes.append(index)
        values.append(rest.item(index))
        rest[index] = -1
    return tuple(classes), tuple(values)


class Plan:
    """Ask `next` for a step, `tell` its result, and `finish` once there is none. One thread at a time."""

    def __init__(
        self, steps: Sequence[Step], context: Context, route: Route, conclude: Callable[["Plan"], Outcome]
    ) -> None:
        self.context = context
        self.route = route
        self.reason = route.reason
        self.said: dict[int, Said] = {}
        self.failed: set[str] = set()
        self._heard: dict[int, Probabilities] = {}
        self._steps = steps
        self._conclude = conclude
        self._waiting = list(route.legs)
        self._detour = route.detour
        self._leg: Leg

    def next(self, remaining_ms: float = math.inf) -> int | None:
        """The step to run now. Until one has answered there is always a step, however little time remains."""
        if self._detour and self.said:
            route, self._detour = self._detour(self.margin(), remaining_ms), None
            if route:
                self.route, self.reason, self._waiting = route, route.reason, list(route.legs)
        while self._waiting:
            leg = self._waiting.pop(0)
            if not self._ready(leg.step):
                continue
            if self.said and leg.enough <= 1 and self.margin() >= leg.enough:
                self.reason = self.route.early
                self._waiting.clear()
            elif self.route.costs_ms[leg.step] > remaining_ms:
                self.reason = Reason.DEADLINE
            else:
                self._leg = leg
                return leg.step
        return None if self.said else self._fall_back()

    def tell(self, probabilities: Probabilities | None) -> None:
        """The result of the step that `next` gave. None leaves its whole model out of the answer."""
        index, weight, _, factors = self._leg
        step = self._steps[index]
        if probabilities is None:
            self.failed.add(step.model)
            for earlier in range(index - step.stage, index):
                del self.said[earlier], self._heard[earlier]
            return
        if factors is not None:
            probabilities = probabilities * factors / probabilities.dot(factors)
        classes, values = best(probabilities, TOP)
        tilts = () if factors is None else tuple([math.log(factors.item(each)) for each in classes])
        self._heard[index] = probabilities
        self.said[index] = Said(step.model, step.stage, classes, values, weight, tilts)

    def finish(self) -> Outcome:
        if not self.said:
            raise ModelError("every model failed on this photo: run `edged check` on the pool")
        return self._conclude(self)

    def fused(self) -> Probabilities:
        """The weighted mean of what the steps said, in an array of its own."""
        total = sum([said.weight for said in self.said.values()])
        first, *others = [self._heard[index] * (said.weight / total) for index, said in self.said.items()]
        for other in others:
            first += other
        return first

    def margin(self) -> float:
        """How far the best class leads the second so far, among the classes that a trace keeps."""
        if len(self.said) == 1:
            (said,) = self.said.values()
            return said.probabilities[0] - said.probabilities[1]
        votes: dict[int, float] = {}
        for said in self.said.values():
            for index, probability in zip(said.classes, said.probabilities, strict=True):
                votes[index] = votes.get(index, 0.0) + said.weight * probability
        *_, second, first = sorted(votes.values())
        return (first - second) / sum([said.weight for said in self.said.values()])

    def _ready(self, index: int) -> bool:
        step = self._steps[index]
        return index not in self.said and step.model not in self.failed and (not step.stage or index - 1 in self.said)

    def _fall_back(self) -> int | None:
        """The route gave no answer, so turn to the cheapest model that may still work."""
        starts = [index for index in range(len(self._steps)) if self._ready(index)]
        if not starts:
            return None
        first = min(starts, key=self.route.costs_ms.__getitem__)
        self._detour = None
        model = self._steps[first].model
        self._leg, *self._waiting = (
            Leg(index, step.exit_weight) for index, step in enumerate(self._steps) if step.model == model
        )
        return first
