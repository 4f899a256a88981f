"""How good each step is in each cell, and so its vote in the fusion and its place on the panel."""

import itertools
import math

import numpy as np

from edged.bandit.cells import CELLS, cell_of
from edged.bandit.counters import Increment, Table
from edged.bandit.estimates import HALF_LIFE_PERIODS, borrowed
from edged.bandit.jury import Jury
from edged.bandit.lattice import Panel, fits
from edged.bandit.plan import Plan
from edged.bandit.policy import Setup
from edged.bandit.terms import Floats, Trace
from edged.bandit.votes import fit_log_votes

# A step's table, by cell. The audits that called on it, and its votes in them. Those that timed it, and its costs.
# The photos that they stand for, and the jury's belief in its answers. The same for the photos with labels.
_CALLED, _LOG_VOTE, _TIMED, _LOG_COST, _JUDGED, _BELIEVED, _LABELLED, _RIGHT = range(8)

_MAX_LOG_VOTE = 4
TRIAL_AUDITS = 25  # What a model needs before it can be compared with those on the panel.


def _table(model: str, stage: int) -> Table:
    return Table(f"adaptive/step/{model}:{stage}", (CELLS, 8), HALF_LIFE_PERIODS)


def audit_trust(setup: Setup, plan: Plan, trace: Trace, jury: Jury) -> list[Increment]:
    cell, increments = cell_of(trace.context), []
    believed = dict(zip(plan.said, jury.belief[jury.votes.argmax(axis=1)].tolist(), strict=True))
    for index, vote, *_ in plan.route.legs:
        step, cost_ms = setup.steps[index], plan.route.costs_ms[index]
        timing = (1, math.log(cost_ms)) if cost_ms else (0, 0)
        amounts = np.array(
            [1, max(math.log(vote), -_MAX_LOG_VOTE), *timing, trace.weight, trace.weight * believed.get(index, 0)]
        )
        increments.append(Increment(_table(step.model, step.stage), (cell, slice(_LABELLED)), amounts))
    return increments


def label_trust(trace: Trace, label: int) -> list[Increment]:
    where = cell_of(trace.context), slice(_LABELLED, None)
    return [
        Increment(_table(said.model, said.stage), where, trace.weight * np.array([1.0, said.classes[0] == label]))
        for said in trace.said
    ]


class Trust:
    """The tables as they stood when it was made."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._sums = sums = np.array([setup.read(_table(step.model, step.stage)) for step in setup.steps]).T
        self.audits: Floats = sums[_CALLED]  # By cell and step, as the next two are.
        typical = (sums[_BELIEVED].sum() + 0.7) / (sums[_JUDGED].sum() + 1)
        self._accuracy = np.clip(borrowed(sums[_BELIEVED], sums[_JUDGED], typical, 20), 0.02, 0.97)

        log_odds = np.log(self._accuracy / (1 - self._accuracy))
        # The jury is made of the steps that it judges, so it sees only about half of the gaps between them.
        guess = 2 * (log_odds - math.log(max(typical, 0.02) / max(1 - typical, 0.03)))
        for stages in setup.stages.values():  # An early exit weighs no more than its card or its accuracy allows.
            exits = np.array([setup.steps[stage].exit_weight for stage in stages])
            guess[:, stages] = np.minimum(guess[:, stages], guess[:, stages[-1:]] + np.log(exits / exits[-1]))
        log_votes = np.clip(fit_log_votes(setup, guess), -_MAX_LOG_VOTE, _MAX_LOG_VOTE)
        self.votes: Floats = np.exp(log_votes)
        # By step, how far its vote now is from the one that its audits were judged with.
        self.moved: Floats = (self.audits * log_votes - sums[_LOG_VOTE]).sum(axis=0) / (self.audits.sum(axis=0) + 1)

    def labelled_accuracy(self, cell: int) -> dict[str, float | None]:
        """Of each model's last exit, on the audits that have labels."""
        labelled, right = self._sums[[_LABELLED, _RIGHT], cell].tolist()
        return {
            model: min(max(right[last] / labelled[last], 0), 1) if labelled[last] > 0.5 else None
            for model, (*_, last) in self._setup.stages.items()
        }

    def lasting_costs_ms(self, costs_ms: Floats) -> Floats:
        """Costs that do not change from one start to the next: as audits found them, or else coarsely rounded."""
        timed, logs = self._sums[[_TIMED, _LOG_COST]].sum(axis=1)
        lasting: Floats = np.exp(logs / timed) if timed.all() else 2 ** np.log2(costs_ms / costs_ms.min()).round()
        return lasting

    def panel(self, models: list[str], costs_ms: Floats) -> Panel:
        """As many models as can be searched, taking in turn the most accurate and the best for their cost."""
        stages, size = self._setup.stages, self._setup.ensemble_size
        traffic = self.audits.sum(axis=1) + 1e-9
        accuracy, audits = traffic @ self._accuracy / traffic.sum(), self.audits.sum(axis=0)

        def worth(model: str, price: float) -> tuple[bool, float]:
            last = stages[model][-1]
            return audits[last] >= TRIAL_AUDITS, accuracy[last] - price * math.log(costs_ms[stages[model]].sum())

        chosen: dict[str, int] = {}
        for price in itertools.islice(itertools.cycle((0.1, -1e-6, 0.03)), len(models)):
            model = max((model for model in models if model not in chosen), key=lambda model: worth(model, price))
            if not fits([*chosen.values(), len(stages[model])], size):
                break
            chosen[model] = len(stages[model])
        return tuple(sorted(chosen.items()))
