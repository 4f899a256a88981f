"""Keeps the engine's lineup in step with the pool's folder: load, warm, swap, drain."""

import time

from edged.bandit import Counters, PolicySettings
from edged.engine import Engine
from edged.lineup import Lineup
from edged.logs import Problems, log
from edged.models.pool import Pool
from edged.priors import prior_tables
from edged.state.store import State
from edged.upkeep import attempt

_RETRY_S = 60


class Roster:
    """One thread calls it."""

    def __init__(self, pool: Pool, state: State, settings: PolicySettings, problems: Problems) -> None:
        self._pool, self._state, self._settings, self._problems = pool, state, settings, problems
        self._reported: set[str] = set()
        self._failures: dict[str, int] = {}
        self._retried = time.monotonic()
        # A frozen policy reads a copy. Feedback is still kept, for a daemon that is not frozen to learn from.
        started = state.clock()
        self._counters = Counters(lambda: started, state.counters.snapshot()) if settings.frozen else state.counters

    def lineup(self) -> Lineup:
        lineup = Lineup(self._pool.members, self._settings, self._counters)
        attempt("priors", lambda: self._counters.borrow("priors", prior_tables(lineup, self._settings)), self._problems)
        self._state.serve_labels(lineup.labels)
        attempt("state", self._state.save_labels, self._problems)
        self._report()
        return lineup

    def refresh(self, engine: Engine) -> None:
        if time.monotonic() - self._retried > _RETRY_S:
            self._pool.retry()
            self._retried = time.monotonic()
            self._failures = {member.name: member.model.failures for member in self._pool.members}
        if self._pool.refresh():
            engine.lineup = self.lineup()
            log("pool changed", models={member.name: member.card.id for member in self._pool.members})
        self._report()
        self._pool.sweep()

    def _report(self) -> None:
        failing = {
            member.name: f"it was left out of recent answers: {member.model.last_failure}"
            for member in self._pool.members
            if member.model.failures > self._failures.get(member.name, 0)
        }
        found = {f"model {name}": why for name, why in (failing | self._pool.passed_over | self._pool.broken).items()}
        for subject in self._reported - found.keys():
            self._problems.clear(subject)
        for subject, problem in found.items():
            self._problems.report(subject, problem)
        self._reported = set(found)
