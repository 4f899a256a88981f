"""One photo's way through the pool. Every policy's stopping, failing over and fusion happens here."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from edged.bandit.terms import Context, Outcome, Probabilities, Reason, Said, Step
from edged.errors import ModelError

TOP = 3  # The classes of each step that a trace keeps.


class Leg(NamedTuple):
    """A step that a plan may take."""

    step: int
    weight: float  # Its share of the fusion.
    enough: float = math.inf  # The margin between the best two classes at which to stop before this step.
    keep: float = 1.0  # What the model's earlier exits are multiplied by once this one has answered.


class Route(NamedTuple):
    """What a policy decides for a photo."""

    legs: Sequence[Leg]
    costs_ms: Sequence[float]  # By step.
    reason: Reason = Reason.COMPLETE  # Why it ran what it ran, if it runs to the end.
    early: Reason = Reason.CONFIDENT  # Why, if a margin is enough.
    weight: float = 0.0  # One over the chance of this route, if it is an audit.


def best(probabilities: Probabilities, count: int) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The most probable classes, and their probabilities. For a few, this is quicker than a partition."""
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
        self.heard: dict[int, Probabilities] = {}
        self._steps = steps
        self._conclude = conclude
        self._waiting = list(route.legs)
        self._weights: dict[int, float] = {}
        self._failed: set[str] = set()
        self._leg: Leg

    def next(self, remaining_ms: float = math.inf) -> int | None:
        """The step to run now. Until one has answered there is always a step, however little time remains."""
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
        index, weight, _, keep = self._leg
        step = self._steps[index]
        earlier = range(index - step.stage, index)
        if probabilities is None:
            self._failed.add(step.model)
            for stage in earlier:
                del self.said[stage], self.heard[stage], self._weights[stage]
            return
        for stage in earlier:
            self._weights[stage] *= keep
        self._weights[index] = weight
        self.heard[index] = probabilities
        self.said[index] = Said(step.model, step.stage, *best(probabilities, TOP))

    def finish(self) -> Outcome:
        if not self.said:
            raise ModelError("every model failed on this photo: run `edged check` on the pool")
        return self._conclude(self)

    def fused(self) -> Probabilities:
        """The weighted mean of what the steps said, in an array of its own."""
        total = sum(self._weights.values())
        first, *others = (self.heard[index] * (weight / total) for index, weight in self._weights.items())
        for other in others:
            first += other
        return first

    def margin(self) -> float:
        """How far the best class leads the second, so far."""
        if len(self.said) == 1:
            (said,) = self.said.values()
            top = said.probabilities
        else:
            _, top = best(self.fused(), 2)
        return top[0] - top[1]

    def _ready(self, index: int) -> bool:
        step = self._steps[index]
        return index not in self.said and step.model not in self._failed and (not step.stage or index - 1 in self.said)

    def _fall_back(self) -> int | None:
        """The route gave no answer, so turn to the cheapest model that may still work."""
        starts = [index for index in range(len(self._steps)) if self._ready(index)]
        if not starts:
            return None
        first = min(starts, key=self.route.costs_ms.__getitem__)
        model = self._steps[first].model
        self._leg, *self._waiting = (
            Leg(index, step.exit_weight) for index, step in enumerate(self._steps) if step.model == model
        )
        return first
