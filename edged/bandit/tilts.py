"""Corrects a step that names some classes too often in a cell, as models do on photos unlike those they trained on."""

from functools import lru_cache

import numpy as np

from edged.bandit.cells import CELLS, cell_of
from edged.bandit.counters import Increment, Table
from edged.bandit.estimates import HALF_LIFE_PERIODS
from edged.bandit.policy import Setup
from edged.bandit.terms import Probabilities, Trace

MAX_CLASSES = 100  # With more, the tables are large and each class sees too few labels.
_PRECISION, _MAX_TILT = 8, 0.8


@lru_cache(1024)
def _table(model: str, stage: int, classes: int) -> Table:
    """One Newton step for each class: its information, and that times its tilt."""
    return Table(f"adaptive/tilts/{model}:{stage}", (CELLS, 2, classes), HALF_LIFE_PERIODS)


def tilt_lessons(trace: Trace, label: int | None) -> list[Increment]:
    increments, cell = [], cell_of(trace.context)
    for said in trace.said:
        if not said.tilts or max(label or 0, trace.answer, *said.classes) >= trace.classes:
            continue
        unlisted = max(1 - sum(said.probabilities), 0) / max(trace.classes - len(said.classes), 1)
        amounts = np.zeros((2, trace.classes))
        chances = np.full(trace.classes, unlisted + 1e-9)
        for index, chance, tilt in zip(said.classes, said.probabilities, said.tilts, strict=True):
            information = chance * (1 - chance)
            amounts[0, index], amounts[1, index] = information, information * tilt
            chances[index] += chance - unlisted
        amounts[1] -= chances
        if label is None:  # A thumbs-down: the truth is among the rest.
            chances[trace.answer] = 0
            amounts[1] += chances / chances.sum()
        else:
            amounts[1, label] += 1
        increments.append(Increment(_table(said.model, said.stage, trace.classes), cell, amounts))
    return increments


def read_tilts(setup: Setup, fairness: float) -> Probabilities | None:
    """By step, cell and class, the factor for a probability. None if the pool has too many classes."""
    if setup.classes > MAX_CLASSES:
        return None
    sums = np.array([setup.read(_table(step.model, step.stage, setup.classes)) for step in setup.steps])
    tilts = sums[:, :, 1] / (np.maximum(sums[:, :, 0], 0) + _PRECISION)
    factors: Probabilities = np.exp(fairness * tilts.clip(-_MAX_TILT, _MAX_TILT), dtype=np.float32)
    return factors
