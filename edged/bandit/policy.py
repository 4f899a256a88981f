"""What every policy is given, and what it must do."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edged.bandit.counters import Counters, Table
from edged.bandit.plan import Plan, Route
from edged.bandit.settings import PolicySettings
from edged.bandit.terms import Context, Floats, Report, Step, Trace


@dataclass(frozen=True)
class Setup:
    steps: Sequence[Step]
    classes: int
    settings: PolicySettings
    counters: Counters
    costs_ms: Callable[[], Floats]
    clock: Callable[[], float]
    rng: np.random.Generator

    @cached_property
    def stages(self) -> dict[str, list[int]]:
        """Each model's steps."""
        stages: dict[str, list[int]] = {}
        for index, step in enumerate(self.steps):
            stages.setdefault(step.model, []).append(index)
        return stages

    @cached_property
    def models(self) -> list[str]:
        return list(self.stages)

    @cached_property
    def ensemble_size(self) -> int:
        return min(self.settings.ensemble_size, len(self.models))

    def tables(self, name: re.Pattern[str]) -> list[tuple[re.Match[str], Table]]:
        """The tables with such a name, always in the same order."""
        tables = sorted(self.counters.tables(), key=lambda table: table.name)
        return [(match, table) for table in tables if (match := name.fullmatch(table.name))]

    def read(self, table: Table) -> Floats:
        """Nothing fades for a frozen policy, so the hour at which it starts cannot change its plans."""
        return self.counters.read(table, fade=not self.settings.frozen)


class Policy(ABC):
    """Any thread may call any method."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @abstractmethod
    def routes(self, contexts: Sequence[Context], load: float, audit: bool) -> list[Route]:
        """A route for each photo of one time slot."""

    @abstractmethod
    def report(self) -> Report: ...

    def calibrate(self, plan: Plan, confidence: float) -> float:
        """The score to show for the plan's answer."""
        return confidence

    def observe(self, plan: Plan, trace: Trace) -> None:  # noqa: B027
        """Learn what can be learned with no label."""
