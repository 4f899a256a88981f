"""Made-up pools. `python tests/bandit/worlds.py MODELS CLASSES FILE` writes one for `edged-bench replay`."""

import sys

import numpy as np

from edged.bandit import Bandit, Counters, PolicySettings, Verdict, lessons
from edged_bench.replay.recording import Recording


def invent(skills, costs_ms, *, classes=10, photos=2000, seed=0, **more):
    """A recording's arrays. Photos differ in ease, and the models share some of their mistakes."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=photos)
    logits = 0.7 * rng.standard_normal((len(skills), photos, classes), np.float32)
    logits += 0.7 * rng.standard_normal((photos, classes), np.float32)
    logits[:, np.arange(photos), labels] += np.outer(skills, rng.gamma(6, 1 / 6, photos))
    return {
        "logits": 1.5 * logits,
        "labels": labels,
        "models": np.array([f"model-{index}" for index in range(len(skills))]),
        "cost_ms": np.array(costs_ms, float),
        "group": np.zeros(photos, int),
        **dict.fromkeys(("width", "height"), np.full(photos, 300)),
        **dict.fromkeys(("brightness", "contrast"), np.full(photos, 0.3)),
    } | more


def many(models, classes=10):
    """Dearer models tend to be better."""
    rng = np.random.default_rng(0)
    log_costs = rng.uniform(0, 3, models)
    skills = (2.5 + 0.4 * log_costs + rng.normal(0, 0.3, models)) * np.log(classes) ** 0.7 / 1.8
    return invent(skills, 3 * np.exp(log_costs), classes=classes)


def world(*arguments, **options):
    return Recording.of(invent(*arguments, **options))


class Driver:
    """A bandit on some rows of a recording, with a clock and costs that a test can set."""

    def __init__(self, recording, counters=None, rows=None, seed=0, **settings):
        self.recording, self.rows, self.now_s = recording, rows or list(range(len(recording.steps))), 0.0
        self.counters = counters or Counters(lambda: self.now_s)
        self.costs_ms = recording.costs_ms[self.rows]
        self.traffic = np.random.default_rng(seed)
        self.bandit = Bandit(
            [recording.steps[row] for row in self.rows],
            recording.probabilities.shape[2],
            PolicySettings(**settings),
            self.counters,
            costs_ms=lambda: self.costs_ms,
            clock=lambda: self.now_s,
            rng=np.random.default_rng(seed + 1000),
        )

    def ask(self, photo, *, deadline_ms=np.inf, failing=(), garbled=(), **options):
        """The outcome, and the rows that ran."""
        plan, ran = self.bandit.plan(self.recording.contexts[photo], **options), []
        while (step := plan.next(deadline_ms)) is not None:
            ran.append(row := self.rows[step])
            deadline_ms -= self.costs_ms[step]
            shown = self.traffic.integers(len(self.recording.labels)) if row in garbled else photo
            plan.tell(None if row in failing else self.recording.probabilities[row, shown])
        return plan.finish(), ran

    def serve(self, requests, *, label_rate=0.0, **options):
        served = Served()
        for photo in self.traffic.integers(len(self.recording.labels), size=requests).tolist():
            (_, trace), ran = self.ask(photo, **options)
            label = int(self.recording.labels[photo])
            served.append((trace, ran, trace.answer == label, self.recording.costs_ms[ran].sum()))
            if self.traffic.random() < label_rate:
                self.counters.add(lessons(trace, Verdict(label)))
        return served

    def teach(self, photos):
        recording = self.recording
        for photo in range(photos):
            outputs = dict(enumerate(recording.probabilities[self.rows, photo]))
            self.bandit.teach(recording.contexts[photo], outputs, int(recording.labels[photo]))


class Served(list):
    accuracy = property(lambda self: np.mean([right for _, _, right, _ in self]))
    cost_ms = property(lambda self: np.mean([cost for *_, cost in self]))
    audits = property(lambda self: sum(trace.weight > 0 for trace, *_ in self))
    reasons = property(lambda self: {trace.reason for trace, *_ in self})

    def share(self, row):
        """Of the photos on which this row ran."""
        return np.mean([row in ran for _, ran, *_ in self])


if __name__ == "__main__":
    np.savez(sys.argv[3], **many(int(sys.argv[1]), int(sys.argv[2])))
