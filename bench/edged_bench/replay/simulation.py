"""One run of one policy. The traffic and the users are simulated, and all the rest is the daemon's own code."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edged.bandit import Bandit, Counters, PolicySettings, Trace, Verdict, lessons
from edged.bandit.plan import Leg, Route
from edged.bandit.terms import Floats
from edged_bench.replay.recording import Recording

SLOT_PHOTOS = 10
PHOTOS_PER_S = 10
CALIBRATION_BINS = 15

FeedbackKind = Literal["labels", "thumbs", "mistakes"]


class Scenario(NamedTuple):
    settings: PolicySettings = PolicySettings()
    oracle: bool = False  # In place of the settings' policy.
    requests: int = 44_000
    feedback_rate: float = 1.0
    feedback: FeedbackKind = "labels"
    delay: int = 0  # In requests.
    drift_at: int | None = None  # From this request on, the most trusted model answers for some other photo.


@dataclass(frozen=True)
class Run:
    """By request."""

    photos: NDArray[np.int64]
    right: Floats
    cost_ms: Floats
    score: Floats
    audited: Floats
    policy_s: float  # CPU time of the whole loop, feedback included.
    broken: int | None  # The model that drifted.

    def summary(self, start: int = 0) -> dict[str, Any]:
        bins = np.minimum(self.score[start:] * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        surplus = np.bincount(bins, (self.right - self.score)[start:])
        return {
            "accuracy": float(self.right[start:].mean()),
            "mean_cost_ms": float(self.cost_ms[start:].mean()),
            "calibration_error": float(abs(surplus).sum() / len(bins)),
            "audit_share": float(self.audited[start:].mean()),
            "policy_ms": 1000 * self.policy_s / len(self.right),
        }


def draw_photos(recording: Recording, requests: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Each slot's photos come from one group, and groups come as often as they have photos."""
    groups = rng.choice(recording.groups, -(-requests // SLOT_PHOTOS)).repeat(SLOT_PHOTOS)[:requests]
    sizes = np.bincount(recording.groups)
    places = (sizes.cumsum() - sizes)[groups] + rng.integers(sizes[groups])
    return np.asarray(np.argsort(recording.groups, kind="stable")[places], np.int64)


def simulate(recording: Recording, scenario: Scenario, seed: int) -> Run:
    """One seed gives every policy the same photos, and the same ones labelled."""
    traffic, choices = np.random.default_rng(seed).spawn(2)
    photos = draw_photos(recording, scenario.requests, traffic)
    reported = (traffic.random(len(photos)) < scenario.feedback_rate).tolist()
    strangers = traffic.integers(len(recording.labels), size=len(photos)).tolist()
    now_s = 0.0
    counters, classes = Counters(lambda: now_s), recording.probabilities.shape[2]
    bandit = Bandit(
        recording.steps,
        classes,
        scenario.settings,
        counters,
        costs_ms=lambda: recording.costs_ms,
        clock=lambda: now_s,
        rng=choices,
    )
    size = scenario.settings.ensemble_size
    oracle = [_oracle(recording, accuracy, size) for accuracy in recording.accuracy.T] if scenario.oracle else []
    labels, costs_ms, order = recording.labels.tolist(), recording.costs_ms.tolist(), photos.tolist()
    rows, trust, broken = [], np.zeros(len(costs_ms)), None
    broken_steps: Sequence[int] = ()
    pending: deque[tuple[int, Trace, Verdict]] = deque()

    started_s = time.thread_time()
    for start in range(0, len(order), SLOT_PHOTOS):
        if broken is None and scenario.drift_at is not None and start >= scenario.drift_at:
            broken = int(np.argmax([trust[steps].sum() for steps in recording.models]))
            broken_steps = recording.models[broken]
        slot = order[start : start + SLOT_PHOTOS]
        now_s, contexts = start / PHOTOS_PER_S, [recording.contexts[photo] for photo in slot]
        if oracle:
            plans = [bandit.follow(context, oracle[recording.groups[slot[0]]]) for context in contexts]
        else:
            plans = bandit.plan_slot(contexts)
        for request, (photo, plan) in enumerate(zip(slot, plans, strict=True), start):
            cost_ms = 0.0
            while (step := plan.next()) is not None:
                cost_ms += costs_ms[step]
                plan.tell(recording.probabilities[step, strangers[request] if step in broken_steps else photo])
            trace = plan.finish().trace
            right = trace.answer == labels[photo]
            rows.append((right, cost_ms, trace.score, trace.weight > 0))
            if broken is None and scenario.drift_at is not None:  # Trust is a model's share of the answers given.
                weights = np.array([said.weight for said in trace.said])
                trust[list(plan.said)] += weights / weights.sum()
            if reported[request] and not (right and scenario.feedback == "mistakes"):
                verdict = Verdict(correct=right) if scenario.feedback == "thumbs" else Verdict(labels[photo])
                pending.append((request + scenario.delay, trace, verdict))
        while pending and pending[0][0] < start + SLOT_PHOTOS:
            _, trace, verdict = pending.popleft()
            counters.add(lessons(trace, verdict))
    hits, spent_ms, scores, audited = np.array(rows, float).T
    return Run(photos, hits, spent_ms, scores, audited, time.thread_time() - started_s, broken)


def _oracle(recording: Recording, accuracy: Floats, size: int) -> Route:
    """The models that are most accurate in a group, each weighing its accuracy."""
    legs = []
    for model in np.argsort(-accuracy, kind="stable")[:size]:
        exits = {step: recording.steps[step].exit_weight for step in recording.models[model]}
        vote = (accuracy.item(model) + 1e-9) / sum(exits.values())
        legs += [Leg(step, vote * weight) for step, weight in exits.items()]
    return Route(legs, recording.costs_ms.tolist())
