"""Every comparison that the docs make on one recording, as tables."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from edged.bandit import PolicySettings
from edged.console import progress
from edged_bench.markdown import table
from edged_bench.replay.hindsight import Hindsight
from edged_bench.replay.recording import Recording
from edged_bench.replay.simulation import Run, Scenario, simulate

_SIZES, _EFFORTS = (1, 2, 3, 5, 7), (0.4, 2.2)
_DRIFT_WAIT = 2000  # Requests.
_FEEDBACK: dict[str, dict[str, Any]] = {
    "Every photo labelled": {},
    "10% labelled": {"feedback_rate": 0.1},
    "1% labelled": {"feedback_rate": 0.01},
    "None": {"feedback_rate": 0.0},
    "Labels 1,000 requests late": {"delay": 1000},
    "Thumbs only": {"feedback": "thumbs"},
    "Mistakes only": {"feedback": "mistakes"},
}

_read = cache(Recording.read)


def _simulate(path: Path, job: tuple[Scenario, int]) -> Run:
    return simulate(_read(path), *job)


class Study:
    """`run` fills `runs`, which the tables and figures read."""

    def __init__(self, path: Path, requests: int, size: int) -> None:
        self.path, self.recording, self.size = path, _read(path), size
        self.hindsight = Hindsight(self.recording)
        self.runs: dict[Scenario, list[Run]] = {}

        def scenario(oracle: bool = False, **settings: Any) -> Scenario:
            return Scenario(PolicySettings(**{"ensemble_size": size} | settings), oracle, requests)

        self.adaptive, self.ade, self.oracle = scenario(), scenario(policy="ade"), scenario(True, policy="ade")
        self.paper = {"oracle": self.oracle, "ade": self.ade}
        self.paper |= {policy: scenario(policy=policy) for policy in ("ucb1", "random")}
        self.paper["ade, B = 1"] = scenario(policy="ade", ensemble_size=1)
        self.efforts = {effort: scenario(effort=effort) for effort in sorted((1, *_EFFORTS))}
        sizes = [each for each in _SIZES if each <= len(self.recording.models)]
        self.sizes = {b: [scenario(oracle, policy="ade", ensemble_size=b) for oracle in (False, True)] for b in sizes}
        self._feedback = {
            name: [each._replace(**changes) for each in (self.adaptive, self.ade)]
            for name, changes in _FEEDBACK.items()
        }
        at = requests // 4
        self._drift = self.adaptive._replace(requests=2 * at + _DRIFT_WAIT, drift_at=at, feedback_rate=0.1)

    def run(self, seeds: range, jobs: int) -> None:
        """The sweep over ensemble sizes takes only the first seed."""
        scenarios = [*self.paper.values(), *self.efforts.values(), *(s for row in self._feedback.values() for s in row)]
        scenarios += [self._drift] if len(self.recording.models) > 1 else []
        wanted = [(scenario, seed) for scenario in scenarios for seed in seeds]
        wanted = list(dict.fromkeys(wanted + [(each, seeds[0]) for pair in self.sizes.values() for each in pair]))
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as executor:
            runs = progress(executor.map(partial(_simulate, self.path), wanted), "Replaying", len(wanted))
            for (scenario, _), run in zip(wanted, runs, strict=True):
                self.runs.setdefault(scenario, []).append(run)

    def mean(self, scenario: Scenario, figure: str, start: int = 0) -> float:
        return float(np.mean([run.summary(start)[figure] for run in self.runs[scenario]]))

    def tables(self) -> Iterator[str]:
        named = self.paper | {f"adaptive, effort {effort:g}": each for effort, each in self.efforts.items()}
        rows = [[name, *self._cells(each), self._spread(each)] for name, each in named.items()]
        for kind, fixed in self.hindsight.baselines(self.size).items():
            name = f"{kind.replace('_', ' ')}: {fixed.name}"
            rows.append([name, f"{fixed.accuracy:.2%}", f"{fixed.mean_cost_ms:.1f}", ""])
        yield table(["Policy", "Accuracy", "ms", "Range over seeds"], rows)

        header = ["Feedback", "adaptive", "ms", "Calibration error", "Policy CPU, ms", "ade", "ms"]
        yield table(header, (self._feedback_row(name, *pair) for name, pair in self._feedback.items()))

        if runs := self.runs.get(self._drift):
            start = (self._drift.drift_at or 0) + _DRIFT_WAIT
            others = np.mean([self.hindsight.best_ensemble(self.size, run.broken).accuracy for run in runs])
            yield (
                f"From {_DRIFT_WAIT:,} requests after the most trusted model goes bad, adaptive scores "
                f"{self.mean(self._drift, 'accuracy', start):.2%}. The best {self.size} others score {others:.2%}."
            )

    def _feedback_row(self, name: str, adaptive: Scenario, ade: Scenario) -> list[str]:
        error, policy_ms = (self.mean(adaptive, figure) for figure in ("calibration_error", "policy_ms"))
        return [name, *self._cells(adaptive), f"{error:.1%}", f"{policy_ms:.2f}", *self._cells(ade)]

    def _cells(self, scenario: Scenario) -> list[str]:
        return [f"{self.mean(scenario, 'accuracy'):.2%}", f"{self.mean(scenario, 'mean_cost_ms'):.1f}"]

    def _spread(self, scenario: Scenario) -> str:
        accuracy, cost_ms = np.array([(run.right.mean(), run.cost_ms.mean()) for run in self.runs[scenario]]).T
        return f"{accuracy.min():.1%} to {accuracy.max():.1%}, {cost_ms.min():.0f} to {cost_ms.max():.0f} ms"
