"""The default policy: cheap models first, and more only while the answer is in doubt."""

import math
import threading
from collections.abc import Sequence
from functools import partial

import numpy as np

from edged.bandit.audits import audit_lessons
from edged.bandit.calibration import score_lesson
from edged.bandit.cells import CELLS, NAMES, cell_of
from edged.bandit.counters import Increment, Table
from edged.bandit.jury import Jury
from edged.bandit.plan import Leg, Plan, Route
from edged.bandit.playbook import NO_VOTE, Playbook
from edged.bandit.policy import Policy, Setup
from edged.bandit.terms import CellReport, Context, Floats, Reason, Report, Trace
from edged.bandit.tilts import tilt_lessons
from edged.bandit.trust import audit_trust, label_trust
from edged.bandit.votes import vote_lesson
from edged.bandit.watch import Watch

_PROGRESS = Table("adaptive/progress", (2,))  # Audits and verdicts, which say when to plan again.
_LOOK_EVERY, _LOOK_EVERY_S, _PLAN_EVERY_S = 50, 5, 600

_BUSY, _SWAMPED = 0.5, 0.8  # Loads.
_SURE_MARGIN, _SURE_RARITY = 0.5, 6  # A photo with such a first margin teaches less, and is audited less often.
_CHECK_SHARE = 0.01  # Of the compute.


def adaptive_lessons(trace: Trace, label: int | None) -> list[Increment]:
    """`label` is None for a thumbs-down."""
    increments = [Increment(_PROGRESS, 1, 1.0), score_lesson(trace, label == trace.answer)]
    if trace.weight:
        jury = Jury(trace.said, trace.answer)
        increments += audit_lessons(trace, jury, jury.truth(label))
        increments += [] if label is None else label_trust(trace, label)
    if trace.reason is not Reason.ASKED:  # A folder to teach from need not have the classes that the traffic has.
        increments += tilt_lessons(trace, label)
    voters = tuple(said for said in trace.said[: trace.panel or None] if said.weight > 2 * NO_VOTE)
    if len(voters) > 1:
        increments.append(vote_lesson(trace._replace(said=voters), label))
    return increments


class Adaptive(Policy):
    """Requests read a playbook. Now and then one of them makes the next, while the others go on with the last."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._watch = Watch(setup)
        self._playbook: Playbook | None = None
        self._planning = threading.Lock()
        self._costs_ms: list[float] = []  # Shared by every route, and kept fresh.
        self._progress: Floats = np.zeros(2)  # When the playbook was made.
        self._requests = self._look_at = self._planned_at = 0
        self._looked_s = self._planned_s = -math.inf

    def routes(self, contexts: Sequence[Context], load: float, audit: bool) -> list[Route]:
        self._requests += len(contexts)
        playbook = self._current(with_routes=not audit)
        if audit:
            return [playbook.audit(cell_of(context), Reason.ASKED, 1.0) for context in contexts]
        frozen = self.setup.settings.frozen
        routes = playbook.routes[0 if frozen else (load >= _BUSY) + (load >= _SWAMPED) + (load >= 1)]
        if frozen or load >= _BUSY:
            return [routes[cell_of(context)] for context in contexts]
        return [self._explore(playbook, cell, routes[cell], 1 - load / _BUSY) for cell in map(cell_of, contexts)]

    def calibrate(self, plan: Plan, confidence: float) -> float:
        first, steps = next(iter(plan.said.values())), 1 if plan.reason is Reason.CHECK else len(plan.said)
        playbook = self._playbook or self._current()
        return playbook.calibration.score(cell_of(plan.context), first.model, steps, confidence)

    def observe(self, plan: Plan, trace: Trace) -> None:
        if trace.weight:
            jury = Jury(trace.said, trace.answer)
            learned = audit_trust(self.setup, plan, trace, jury) + audit_lessons(trace, jury)
            self.setup.counters.add([Increment(_PROGRESS, 0, 1.0), *learned])
            if self._watch.judge(plan, trace):
                self._look_at = 0
            self._look_at -= _LOOK_EVERY // 10
        elif len(trace.said) > 1 or plan.failed:
            self._watch.notice(plan, trace)

    def report(self) -> Report:
        self._look_at = 0
        playbook = self._current()
        latest = playbook if self.setup.settings.frozen else self._new_playbook(playbook)
        labels, plans = latest.calibration.labels.round(), playbook.routes[0]
        cells = (
            CellReport(
                NAMES[cell],
                int(labels[cell]),
                tuple(leg.step for leg in plans[cell].legs),
                latest.trust.labelled_accuracy(cell),
            )
            for cell in range(CELLS)
            if labels[cell] > 0 or latest.trust.audits[cell].any()
        )
        return Report(tuple(cells), playbook.benched)

    def _explore(self, playbook: Playbook, cell: int, route: Route, leeway: float) -> Route:
        """Whether to explore is drawn now, and settled once the first step has said how hard the photo is."""
        draw = self.setup.rng.random() / leeway
        doubtful = _SURE_RARITY if self._watch.audits_wanted else playbook.audit_rates[cell]
        if draw < min(doubtful, 1):
            sure = min(doubtful / _SURE_RARITY, 1)
            return route._replace(detour=partial(self._audit, playbook, cell, draw < sure, min(doubtful, 1) / sure))
        witness = playbook.witness(route.legs[0].step) if self._watch.can_judge else None
        if witness is not None and draw - min(doubtful, 1) < _CHECK_SHARE * min(playbook.cost_ratio(witness), 2):
            return route._replace(detour=partial(_check, route, witness))
        return route

    def _audit(
        self, playbook: Playbook, cell: int, even_if_sure: bool, sure_weight: float, margin: float, remaining_ms: float
    ) -> Route | None:
        if margin >= _SURE_MARGIN and not even_if_sure:
            return None
        route = playbook.audit(cell, Reason.AUDIT, sure_weight if margin >= _SURE_MARGIN else 1.0)
        return route if 2 * sum(route.costs_ms[leg.step] for leg in route.legs) < remaining_ms else None

    def _current(self, with_routes: bool = False) -> Playbook:
        playbook = self._playbook
        due = self._requests >= self._look_at or self.setup.clock() - self._looked_s > _LOOK_EVERY_S
        if (playbook is None or due) and self._planning.acquire(blocking=playbook is None):
            try:
                playbook = self._look(self._playbook)
                if with_routes:
                    playbook.routes  # noqa: B018  (found before other threads can wait for them)
                self._playbook = playbook
            finally:
                self._planning.release()
        assert playbook
        return playbook

    def _look(self, playbook: Playbook | None) -> Playbook:
        """The playbook, or a new one if enough has changed."""
        setup, now_s = self.setup, self.setup.clock()
        self._look_at, self._looked_s = self._requests + _LOOK_EVERY, now_s
        self._costs_ms[:] = setup.costs_ms().tolist()
        progress = setup.read(_PROGRESS)
        if playbook is None or not (setup.settings.frozen or self._holds(playbook, progress, now_s)):
            playbook = self._new_playbook(playbook)
            self._progress, self._planned_at, self._planned_s = progress, self._requests, now_s
        return playbook

    def _holds(self, playbook: Playbook, progress: Floats, now_s: float) -> bool:
        audits, verdicts = abs(progress - self._progress)
        if audits > 4 + 0.15 * playbook.experience or verdicts > 5 + 0.5 * self._progress[1]:
            return False
        rested = self._requests - self._planned_at > 4 * _LOOK_EVERY or now_s - self._planned_s > _LOOK_EVERY_S
        if rested and np.ptp(np.log(np.maximum(self._costs_ms, 1e-6) / playbook.costs_ms)) > 0.4:
            return False
        return now_s - self._planned_s < _PLAN_EVERY_S and playbook.benched == self._watch.benched()

    def _new_playbook(self, last: Playbook | None) -> Playbook:
        return Playbook(self.setup, self._costs_ms, self._watch.benched(), last)


def _check(route: Route, witness: int, margin: float, remaining_ms: float) -> Route | None:
    """A model that is sure and wrong would end every plan, and never be caught."""
    stops = len(route.legs) == 1 or margin >= route.legs[1].enough
    if stops and 2 * route.costs_ms[witness] < remaining_ms:
        return Route([Leg(witness, NO_VOTE)], route.costs_ms, Reason.CHECK)
    return None
