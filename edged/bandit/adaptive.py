"""The default policy: cheap models first, and more only while the answer is in doubt."""

from collections.abc import Sequence

from edged.bandit.paper import All
from edged.bandit.plan import Leg, Route
from edged.bandit.terms import Context


class Adaptive(All):
    def routes(self, contexts: Sequence[Context], load: float, audit: bool) -> list[Route]:
        if audit:
            return super().routes(contexts, load, audit)
        costs_ms = self.setup.costs_ms().tolist()
        models = sorted(self.setup.stages.values(), key=lambda stages: sum(costs_ms[index] for index in stages))
        legs = [Leg(index, 1.0, 0.3) for stages in models[: self.setup.ensemble_size] for index in stages]
        return [Route(legs, costs_ms)] * len(contexts)
