"""The bandit as the engine and replay see it: plans go out, and lessons come back."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from edged.bandit.adaptive import Adaptive, adaptive_lessons
from edged.bandit.counters import Counters, Increment
from edged.bandit.paper import Ade, All, Random, Ucb1, paper_lessons
from edged.bandit.plan import Plan, Route
from edged.bandit.policy import Policy, Setup
from edged.bandit.settings import PolicySettings
from edged.bandit.terms import Context, Floats, Outcome, PolicyName, Probabilities, Reason, Report, Step, Trace, Verdict

_POLICIES: dict[PolicyName, Callable[[Setup], Policy]] = {
    "adaptive": Adaptive,
    "ade": Ade,
    "ucb1": Ucb1,
    "random": Random,
    "all": All,
}


def lessons(trace: Trace, verdict: Verdict) -> list[Increment]:
    """What feedback adds to the tables. It depends on nothing else, so a log can replay it and a label undo it."""
    label = trace.answer if verdict.label is None and verdict.correct else verdict.label
    return (adaptive_lessons if trace.policy == "adaptive" else paper_lessons)(trace, label)


class Bandit:
    """One pool's policy. All that lasts is in `counters`. Any thread may call any method."""

    def __init__(
        self,
        steps: Sequence[Step],
        classes: int,
        settings: PolicySettings,
        counters: Counters,
        *,
        costs_ms: Callable[[], Floats],
        clock: Callable[[], float],
        rng: np.random.Generator,
    ) -> None:
        self._setup = Setup(steps, classes, settings, counters, costs_ms, clock, rng)
        self._policy = _POLICIES[settings.policy](self._setup)
        self._grid = settings.grid

    def plan(self, context: Context, *, load: float = 0.0, audit: bool = False) -> Plan:
        """`load` is how full the queue is, from 0 to 1. An `audit` runs every model, whatever the photo."""
        return self.follow(context, self._policy.routes([context], load, audit)[0])

    def plan_slot(self, contexts: Sequence[Context]) -> list[Plan]:
        """Plans for photos that are dispatched together. The paper's policies give them all one ensemble."""
        return list(map(self.follow, contexts, self._policy.routes(contexts, 0.0, False)))

    def follow(self, context: Context, route: Route) -> Plan:
        return Plan(self._setup.steps, context, route, self._conclude)

    def teach(self, context: Context, probabilities: Mapping[int, Probabilities], label: int) -> None:
        """Learn from a labelled photo that was run elsewhere. Models that are not in `probabilities` are left out."""
        (route,) = self._policy.routes([context], 0.0, True)
        legs = [leg for leg in route.legs if leg.step in probabilities]
        plan = self.follow(context, route._replace(legs=legs, costs_ms=[0.0] * len(route.costs_ms)))
        while (step := plan.next()) is not None:
            plan.tell(probabilities[step])
        self._setup.counters.add(lessons(plan.finish().trace, Verdict(label)))

    def report(self) -> Report:
        return self._policy.report()

    def _conclude(self, plan: Plan) -> Outcome:
        settings, scores, route = self._setup.settings, plan.fused(), plan.route
        answer = int(scores.argmax())
        confidence = scores.item(answer)
        score = self._policy.calibrate(plan, confidence)
        if score != confidence:
            _rescore(scores, answer, score)
        said = tuple(plan.said.values())
        weight = 0.0 if plan.reason is Reason.DEADLINE else route.weight  # An audit cut short has no fair verdict.
        panel = sum(step.model in route.panel for step in said) if weight else 0
        classes = len(scores) if said[0].tilts else 0
        head = plan.context, settings.policy, self._grid, plan.reason
        trace = Trace(*head, answer, score, confidence, weight, said, settings.ensemble_size, panel, classes)
        if not settings.frozen:
            self._policy.observe(plan, trace)
        return Outcome(scores, trace)


def _rescore(scores: Probabilities, answer: int, score: float) -> None:
    """Give the answer its score. The other classes share the rest, as far as they can without overtaking it."""
    scores[answer] = 0
    second = scores.item(scores.argmax())
    if second > 1e-30:
        scores *= min((1 - score) / float(scores.sum()), 0.999 * score / second)
    scores[answer] = score
