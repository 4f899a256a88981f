"""The first paper's policies, and `all`. Each picks one ensemble for a time slot and runs the whole of it."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from edged.bandit.cells import Grid
from edged.bandit.counters import Increment, Table
from edged.bandit.plan import Leg, Route
from edged.bandit.policy import Policy, Setup
from edged.bandit.terms import CellReport, Context, Floats, Reason, Report, Trace
from edged.errors import InvalidInputError

MAX_ARMS = 2000
SLOTS = Table("paper/slots", (1,))

Choice = tuple[Iterable[int], Reason]  # Indices of models, and why those.


@lru_cache(1024)
def _accuracy_table(model: str, grid: Grid) -> Table:
    """The paper's C and E, by cell."""
    return Table(f"paper/accuracy/{grid.features}x{grid.side}/{model}", (grid.cells, 2))


@lru_cache(1024)
def _labels_table(grid: Grid) -> Table:
    return Table(f"paper/labels/{grid.features}x{grid.side}", (grid.cells,))


def _arm_table(models: Iterable[str]) -> Table:
    """An ensemble's verdicts, and how many were right."""
    return Table(f"paper/arm/{'+'.join(sorted(models))}", (2,))


def paper_lessons(trace: Trace, label: int | None) -> list[Increment]:
    """`label` is None for a thumbs-down, which says nothing of a model that gave another answer."""
    cell = trace.grid.cell_of(trace.context)
    answers = {said.model: said.classes[0] for said in trace.said}  # A model speaks through its deepest exit.
    increments = [
        Increment(_accuracy_table(model, trace.grid), cell, np.array([1.0, answer == label]))
        for model, answer in answers.items()
        if label is not None or answer == trace.answer
    ]
    increments.append(Increment(_labels_table(trace.grid), cell, 1.0))
    if trace.policy == "ucb1" and trace.reason in (Reason.COMPLETE, Reason.EXPLORING):
        increments.append(Increment(_arm_table(answers), ..., np.array([1.0, trace.answer == label])))
    return increments


class SlotPolicy(Policy):
    """Fuses by weighted confidence: each model weighs its estimated accuracy in the photo's cell."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.grid = setup.settings.grid
        self._tables = [_accuracy_table(model, self.grid) for model in setup.models]

    @abstractmethod
    def choose(self, counts: Floats, accuracy: Floats, slot: float | None) -> Choice:
        """The slot's ensemble, from arrays shaped (models, photos). It must not explore if `slot` is None."""

    def votes(self, accuracy: Floats) -> list[float]:
        """What each model's exit weights are multiplied by."""
        steps = self.setup.steps
        totals = (sum(steps[index].exit_weight for index in stages) for stages in self.setup.stages.values())
        return [share / total for share, total in zip(accuracy.tolist(), totals, strict=True)]

    def routes(self, contexts: Sequence[Context], load: float, audit: bool) -> list[Route]:
        setup, slot = self.setup, None
        if not setup.settings.frozen:
            setup.counters.add([Increment(SLOTS, 0, 1.0)])
            slot = setup.counters.read(SLOTS).item()
        cells = [self.grid.cell_of(context) for context in contexts]
        counts, accuracy = self._estimates()
        chosen, reason = self.choose(counts[:, cells], accuracy[:, cells], slot)
        models = list(range(len(setup.models)) if audit else chosen)
        costs_ms = setup.costs_ms().tolist()
        reason = Reason.ASKED if audit else reason
        legs = {cell: self._legs(models, accuracy[:, cell]) for cell in set(cells)}
        return [Route(legs[cell], costs_ms, reason, weight=float(audit)) for cell in cells]

    def report(self) -> Report:
        counts, accuracy = self._estimates()
        cells = []
        for cell, labels in enumerate(self.setup.counters.read(_labels_table(self.grid)).round()):
            if labels:
                models, _ = self.choose(counts[:, [cell]], accuracy[:, [cell]], None)
                known = zip(self.setup.models, counts[:, cell], accuracy[:, cell].tolist(), strict=True)
                plan = tuple(leg.step for leg in self._legs(models, accuracy[:, cell]))
                estimates = {model: share if count else None for model, count, share in known}
                cells.append(CellReport(self.grid.name(cell), int(labels), plan, estimates))
        return Report(tuple(cells))

    def _estimates(self) -> tuple[Floats, Floats]:
        tables = np.array([self.setup.counters.read(table) for table in self._tables])
        return tables[..., 0], (tables[..., 1] + 1) / (tables[..., 0] + 2)

    def _legs(self, models: Iterable[int], accuracy: Floats) -> list[Leg]:
        setup, votes = self.setup, self.votes(accuracy)
        return [
            Leg(index, votes[model] * setup.steps[index].exit_weight)
            for model in models
            for index in setup.stages[setup.models[model]]
        ]


class Ade(SlotPolicy):
    """Algorithm 1, with alpha = 1. K(1) is 0, so the first slot exploits, and an empty cell's estimate is 1/2."""

    def choose(self, counts: Floats, accuracy: Floats, slot: float | None) -> Choice:
        size = self.setup.ensemble_size
        ranked = np.argsort(-accuracy.mean(axis=1), kind="stable")
        needed = slot ** (2 / (3 + self.grid.features)) * math.log(slot) if slot else 0
        unexplored = np.asarray(counts.min(axis=1) < needed)
        if not unexplored.any():
            return ranked[:size], Reason.COMPLETE
        drawn = self.setup.rng.permutation(np.flatnonzero(unexplored))
        return np.concatenate([drawn, ranked[~unexplored[ranked]]])[:size], Reason.EXPLORING


class Ucb1(SlotPolicy):
    """Every combination of B models is an arm, and the context is ignored."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if (arms := math.comb(len(setup.models), setup.ensemble_size)) > MAX_ARMS:
            raise InvalidInputError(
                f"ucb1 takes at most {MAX_ARMS:,} ensembles, and {setup.ensemble_size} of {len(setup.models)} models "
                f"make {arms:,}: lower --ensemble-size, or use another policy"
            )
        self._arms = list(itertools.combinations(range(len(setup.models)), setup.ensemble_size))
        self._arm_tables = [_arm_table(setup.models[model] for model in arm) for arm in self._arms]

    def choose(self, counts: Floats, accuracy: Floats, slot: float | None) -> Choice:
        verdicts, right = np.array([self.setup.counters.read(table) for table in self._arm_tables]).T
        mean = right / np.maximum(verdicts, 1)
        if slot is None:
            return self._arms[mean.argmax()], Reason.COMPLETE
        pulls = verdicts / counts.shape[1]  # A pull is a slot.
        bound = mean + np.sqrt(2 * math.log(slot + 1) / np.maximum(pulls, 1e-9))
        arm = self.setup.rng.choice(np.flatnonzero(bound == bound.max()))
        return self._arms[arm], Reason.COMPLETE if pulls[arm] and arm == mean.argmax() else Reason.EXPLORING


class Random(SlotPolicy):
    def choose(self, counts: Floats, accuracy: Floats, slot: float | None) -> Choice:
        rng = np.random.default_rng(0) if slot is None else self.setup.rng
        return rng.permutation(len(counts))[: self.setup.ensemble_size], Reason.RANDOM


class All(SlotPolicy):
    """With a vote weight on every card, this is the second paper's joint decision."""

    def choose(self, counts: Floats, accuracy: Floats, slot: float | None) -> Choice:
        return range(len(counts)), Reason.COMPLETE

    def votes(self, accuracy: Floats) -> list[float]:
        weights = [self.setup.steps[stages[0]].vote_weight for stages in self.setup.stages.values()]
        votes = [weight for weight in weights if weight is not None]
        return votes if len(votes) == len(weights) else super().votes(accuracy)
