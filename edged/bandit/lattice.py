"""Every way through a few models. A state is the set of steps that have run, and a move runs one more."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

MAX_MODELS, MAX_STATES = 10, 400

Indices = NDArray[np.intp]
Panel = tuple[tuple[str, int], ...]  # Models in order of hash, each with its number of stages.


def fits(stages: Iterable[int], size: int) -> bool:
    """Whether models with so many stages, at most `size` of them to a state, make a lattice small enough to search."""
    states = [1]  # By number of models.
    for count in stages:
        states = [without + count * fewer for without, fewer in zip([*states, 0], [0, *states], strict=True)]
    return len(states) <= MAX_MODELS + 1 and sum(states[1 : size + 1]) <= MAX_STATES


class Lattice:
    """States are in order of their number of steps, and moves in order of the state that they leave."""

    def __init__(self, panel: Panel, size: int) -> None:
        self.panel, self.size = panel, size
        self.steps = [(model, stage) for model, stages in panel for stage in range(stages)]
        firsts = [self.steps.index((model, 0)) for model, _ in panel]
        self.starts = np.array(firsts)  # State i is the first stage of model i, alone.
        depths = [tuple(int(other == model) for other in range(len(panel))) for model in range(len(panel))]
        numbers = {state: number for number, state in enumerate(depths)}
        moves = []
        for source, state in enumerate(depths):  # The list grows as it is read.
            for model, depth in enumerate(state):
                if depth < panel[model][1] and (depth or len(state) - state.count(0) < size):
                    after = (*state[:model], depth + 1, *state[model + 1 :])
                    if after not in numbers:
                        numbers[after] = len(depths)
                        depths.append(after)
                    moves.append((source, numbers[after], firsts[model] + depth, model))
        self.states, self.moves = len(depths), len(moves)
        self.source, self.target, self.step, models = np.array(moves, np.intp).reshape(-1, 4).T
        self.exits = np.full((self.states, len(panel)), -1)  # By state and model: the move, or -1.
        self.exits[self.source, models] = np.arange(self.moves)
        owners = [model for model, (_, stages) in enumerate(panel) for _ in range(stages)]
        self.members = (np.array(depths)[:, owners] > [stage for _, stage in self.steps]).astype(float)
        self.length = self.members.sum(axis=1).astype(int)
        self.onward = np.flatnonzero(self.exits[self.target].max(axis=1) >= 0)  # Moves that another can follow.

    def names(self) -> list[object]:
        """What each state, then each move, is called in any lattice that has it."""
        states = [frozenset(self.steps[step] for step in np.flatnonzero(row)) for row in self.members]
        return [*states, *((states[a], states[b]) for a, b in zip(self.source, self.target, strict=True))]


@lru_cache(64)
def lattice_of(panel: Panel, size: int) -> Lattice:
    return Lattice(panel, size)


@lru_cache(256)
def overlap(old: Lattice, new: Lattice) -> tuple[Indices, Indices]:
    """The states and moves that two lattices share, as rows of each. Moves are numbered after states."""
    rows = {name: row for row, name in enumerate(old.names())}
    pairs = [(rows[name], row) for row, name in enumerate(new.names()) if name in rows]
    theirs, ours = np.array(pairs, np.intp).reshape(-1, 2).T
    return theirs, ours
