"""The pool as one request sees it: its models, their steps, and the bandit that chooses among them.

A change to the pool makes a new lineup. Requests in flight finish on the old one.
"""

import time
from collections.abc import Callable, Sequence

import numpy as np

from edged.bandit import Bandit, Counters, PolicySettings, Step
from edged.bandit.terms import Floats
from edged.imaging import side_needed
from edged.labels import LabelSet
from edged.models.pool import Member


class Lineup:
    def __init__(self, members: Sequence[Member], settings: PolicySettings, counters: Counters) -> None:
        self.members = members
        self.labels = LabelSet(members[0].card.labels)
        self.side = side_needed(member.card.preprocess for member in members)
        self.steps = [(member, stage) for member in members for stage in range(len(member.card.stages))]
        self.bandit = self.new_bandit(settings, counters)

    def step_name(self, step: int) -> str:
        member, stage = self.steps[step]
        return member.name if len(member.card.stages) == 1 else f"{member.name}:{stage}"

    def new_bandit(self, settings: PolicySettings, counters: Counters) -> Bandit:
        steps = [
            Step(member.card.id, stage, member.card.stages[stage].exit_weight, member.card.vote_weight)
            for member, stage in self.steps
        ]
        costs = _costs_ms(self.steps, settings.frozen)
        classes, rng = len(self.labels.names), np.random.default_rng()
        return Bandit(steps, classes, settings, counters, costs_ms=costs, clock=time.time, rng=rng)


def _costs_ms(steps: Sequence[tuple[Member, int]], frozen: bool) -> Callable[[], Floats]:
    def measured() -> Floats:
        return np.array([member.model.costs_ms[stage] for member, stage in steps])

    return measured().copy if frozen else measured
