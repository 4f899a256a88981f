"""Notices a model that has gone bad, with no labels: it stops agreeing with the others.

Both tests sum log-likelihood ratios, and never let the sum fall below 0. Ordinary plans can only tell that two
models differ, which calls for audits. Audits tell which is the odd one out.
"""

import itertools
import math
from collections import Counter, defaultdict

import numpy as np

from edged.bandit.counters import Increment, Table
from edged.bandit.estimates import HALF_LIFE_PERIODS
from edged.bandit.plan import Plan
from edged.bandit.policy import Setup
from edged.bandit.terms import Reason, Trace

_ALARM, _BENCH, _MOST = 8.0, 8.0, 14.0
_FAILURE = 3.0  # The evidence in failing to answer.
_FEWEST_AUDITS, _MOST_AUDITS = 8, 60  # After an alarm.


def _table(model: str) -> Table:
    """The evidence against the model; then the audits in which most others agreed, and those in which it did too."""
    return Table(f"adaptive/suspicion/{model}", (3,), HALF_LIFE_PERIODS)


def _evidence(agrees: bool, healthy: float, chance: float) -> float:
    """That a model which would agree with probability `healthy` now does little better than chance."""
    broken = chance + 0.1 * (healthy - chance)
    return math.log(broken / healthy if agrees else (1 - broken) / (1 - healthy))


class Watch:
    """Threads may race here, which costs at worst an audit more or less."""

    def __init__(self, setup: Setup) -> None:
        self.audits_wanted = 0
        self.can_judge = len(setup.models) >= 3
        self._setup = setup
        self._discord = defaultdict[tuple[str, str], float](float)
        self._alarms = Counter[tuple[str, str]]()

    def benched(self) -> tuple[str, ...]:
        models = self._setup.models
        benched = tuple(model for model in models if self._setup.read(_table(model))[0] > _BENCH)
        return benched if len(benched) < len(models) else ()

    def notice(self, plan: Plan, trace: Trace) -> None:
        """Look at a plan that was not an audit."""
        for model in plan.failed:
            self._weigh((model, model), _FAILURE)
        classes = self._setup.classes
        # A photo goes on to the next model because it is hard. With few classes, even sound models then differ.
        if self.can_judge and (trace.reason is Reason.CHECK or classes > 5):
            near = 1 if trace.reason is Reason.CHECK else 2
            for before, after in itertools.pairwise(trace.said):
                if before.model != after.model:
                    agrees, chance = after.classes[0] in before.classes[:near], near / classes
                    self._weigh((before.model, after.model), _evidence(agrees, 0.6 + 0.4 * chance, chance))

    def judge(self, plan: Plan, trace: Trace) -> bool:
        """Look at an audit. True if it has benched a model, or brought one back."""
        answers = {said.model: said.classes[0] for said in trace.said}  # A model speaks through its deepest exit.
        tally, chance = Counter(answers.values()), 1 / self._setup.classes
        increments, changed, undecided = [], False, False
        for model in (*answers, *plan.failed):
            suspicion, trials, agreed = self._setup.read(_table(model)).tolist()
            suspicion, history = min(max(suspicion, 0), _MOST), (0, 0)
            evidence = _FAILURE if model in plan.failed else -1.0
            if model in answers and len(answers) >= 3:
                votes, answer = max((count - (each == answers[model]), each) for each, count in tally.items())
                if 2 * votes < len(answers):
                    evidence = 0
                else:
                    agrees = answer == answers[model]
                    history = (1, agrees) if suspicion < _BENCH / 2 else history
                    # Only a change counts: a model that always dissented may be the only one that is right.
                    if (healthy := 0.85 * agreed / (trials + 3)) > chance:
                        evidence = _evidence(agrees, healthy, chance)
            now = min(max(suspicion + evidence, 0), _MOST)
            increments.append(Increment(_table(model), ..., np.array([now - suspicion, *history])))
            changed |= (now > _BENCH) != (suspicion > _BENCH)
            undecided |= 1 < now < _BENCH + 3
        self._setup.counters.add(increments)
        settled = not undecided and self.audits_wanted <= _MOST_AUDITS - _FEWEST_AUDITS
        self.audits_wanted = 0 if settled else max(self.audits_wanted - 1, 0)
        if changed:
            self._alarms.clear()
        return changed

    def _weigh(self, pair: tuple[str, str], evidence: float) -> None:
        self._discord[pair] = discord = max(self._discord[pair] + evidence, 0)
        if discord > _ALARM * 3 ** self._alarms[pair] and not self.audits_wanted:  # False alarms grow rarer.
            self._discord[pair], self.audits_wanted = 0, _MOST_AUDITS
            self._alarms[pair] += 1
