"""What labels say each step's vote should be.

The votes are fitted to the label given what the steps said. So any photo will do, though later steps see only hard
ones. Each verdict adds the terms of one Newton step on the votes' logarithms, taken from the votes that it ran with.
"""

import re

import numpy as np

from edged.bandit.cells import CELLS, cell_of
from edged.bandit.counters import Increment, Table
from edged.bandit.estimates import HALF_LIFE_PERIODS, nearby
from edged.bandit.jury import SHARPNESS, Jury
from edged.bandit.policy import Setup
from edged.bandit.terms import Floats, Trace

_PRECISION, _CELL_PRECISION = 3, 8  # Of the first guess, and of the neighbours' votes as a guess for a cell's.
_NAME = re.compile(r"adaptive/votes((?:/[0-9a-f]{12}:\d+)+)")


def _table(steps: list[str]) -> Table:
    """For photos that ran just these steps: a linear system, with its right-hand side as the last column."""
    return Table(f"adaptive/votes/{'/'.join(steps)}", (CELLS, len(steps), len(steps) + 1), HALF_LIFE_PERIODS)


def vote_lesson(trace: Trace, label: int | None) -> Increment:
    """`trace.said` holds only the steps to compare."""
    said = tuple(sorted(trace.said))
    jury = Jury(said, trace.answer)
    truth = jury.truth(label)
    shares = jury.votes / jury.fused
    slopes = SHARPNESS * (shares - (shares @ jury.belief)[:, None])
    system = np.empty((len(said), len(said) + 1))
    system[:, :-1] = information = (slopes * (jury.belief * truth.sum())) @ slopes.T
    system[:, -1] = information @ np.log(jury.weights) + slopes @ truth
    return Increment(_table([f"{step.model}:{step.stage}" for step in said]), cell_of(trace.context), system)


def fit_log_votes(setup: Setup, guess: Floats) -> Floats:
    """By cell and step, as `guess` is."""
    indices = {f"{step.model}:{step.stage}": index for index, step in enumerate(setup.steps)}
    systems = np.zeros((CELLS, len(indices), len(indices) + 1))
    for match, table in setup.tables(_NAME):
        steps = match[1][1:].split("/")
        kept = [row for row, step in enumerate(steps) if step in indices]
        if len(kept) > 1 and table == _table(steps):
            system = setup.read(table)
            for gone in set(range(len(steps))) - set(kept):  # Eliminate the steps of models that have left the pool.
                system -= system[:, :, [gone]] * system[:, [gone]] / (system[:, gone, gone, None, None] + 1e-3)
            rows = np.array([indices[steps[row]] for row in kept])
            systems[:, rows[:, None], [*rows, -1]] += system[:, kept][:, :, [*kept, -1]]
    systems[..., -1:] -= systems[..., :-1] @ guess[..., None]

    shared = _solve(nearby(systems) + systems, 0.0, _PRECISION)
    return guess + _solve(systems, shared, _CELL_PRECISION)[..., 0]


def _solve(systems: Floats, prior: Floats | float, precision: float) -> Floats:
    information = systems[..., :-1] + precision * np.eye(systems.shape[1])
    return np.asarray(np.linalg.solve(information, systems[..., -1:] + precision * prior), np.float64)
