"""Scores that mean what they say: the confidence, plus what such confidence has been seen to miss by."""

from functools import lru_cache

import numpy as np

from edged.bandit.cells import CELLS, cell_of
from edged.bandit.counters import Increment, Table
from edged.bandit.estimates import HALF_LIFE_PERIODS, borrowed, shrunk
from edged.bandit.policy import Setup
from edged.bandit.terms import Reason, Trace

_BINS, _LENGTHS = 10, 3
_TAUGHT, _REPORTED = range(2)
_SMOOTHING = 0.3 ** abs(np.arange(_BINS) - np.arange(_BINS)[:, None]) ** 2


@lru_cache(1024)
def _table(model: str) -> Table:
    """For plans that start with the model: verdicts, those that were right, and the sum of their confidence."""
    return Table(f"adaptive/scores/{model}", (2, CELLS, _LENGTHS, _BINS, 3), HALF_LIFE_PERIODS)


def score_lesson(trace: Trace, right: bool) -> Increment:
    source = _TAUGHT if trace.reason is Reason.ASKED else _REPORTED
    length = 1 if trace.reason is Reason.CHECK else min(len(trace.said), _LENGTHS)
    where = source, cell_of(trace.context), length - 1, min(int(trace.confidence * _BINS), _BINS - 1)
    return Increment(_table(trace.said[0].model), where, np.array([1, right, trace.confidence]))


class Calibration:
    """The tables as they stood when it was made."""

    def __init__(self, setup: Setup) -> None:
        sums = np.array([setup.read(_table(model)) for model in setup.models])
        self.labels = sums[..., 0].sum(axis=(0, 1, 3, 4))  # By cell.
        # Users who report only mistakes say nothing of how often the answer is right.
        _, right, expected = sums[:, _REPORTED].reshape(-1, 3).sum(axis=0).tolist()
        self.fairness = min(max((right / max(expected, 1e-9) - 0.1) / 0.3, 0), 1)

        fair = (sums[:, _TAUGHT] + self.fairness * sums[:, _REPORTED]).swapaxes(0, 1)
        counts, surplus = fair[..., 0] @ _SMOOTHING, (fair[..., 1] - fair[..., 2]) @ _SMOOTHING
        overall = shrunk(surplus.sum(axis=(0, 1, 2)), counts.sum(axis=(0, 1, 2)), 0.0, 5)
        by_length = shrunk(surplus.sum(axis=(0, 1)), counts.sum(axis=(0, 1)), overall, 30)
        self._offsets = borrowed(surplus, counts, by_length, 60)
        self._models = {model: index for index, model in enumerate(setup.models)}

    def score(self, cell: int, model: str, steps: int, confidence: float) -> float:
        """For a plan that started with `model`. It is the confidence itself until there are labels."""
        place = min(max(confidence * _BINS - 0.5, 0), _BINS - 1.001)
        row, low = (cell, self._models[model], min(steps, _LENGTHS) - 1), int(place)
        below, above = self._offsets.item(*row, low), self._offsets.item(*row, low + 1)
        offset = below + (place - low) * (above - below)
        return min(max(confidence + offset, confidence / 10), 1 - (1 - confidence) / 100, 1) if offset else confidence
