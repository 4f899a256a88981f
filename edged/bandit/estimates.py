"""Turning counts into estimates when there are few of them."""

import numpy as np

from edged.bandit.cells import DISTANCE
from edged.bandit.terms import Floats

HALF_LIFE_PERIODS = 7 * 24  # Of all that `adaptive` learns.

_NEARNESS = np.where(DISTANCE, 0.5 ** (DISTANCE - 1.0), 0)


def shrunk(sums: Floats, counts: Floats, prior: Floats | float, strength: float) -> Floats:
    """The mean, as if `strength` more photos had shown the prior."""
    return (sums + strength * prior) / (np.maximum(counts, 0) + strength)


def nearby(by_cell: Floats) -> Floats:
    """For each cell, the sum over the others, in which the nearer count for more."""
    return np.tensordot(_NEARNESS, by_cell, 1)


def borrowed(sums: Floats, counts: Floats, prior: Floats | float, strength: float) -> Floats:
    """Each cell's mean, shrunk toward its neighbours', which is shrunk toward the prior."""
    return shrunk(sums, counts, shrunk(nearby(sums), nearby(counts), prior, strength), strength)
