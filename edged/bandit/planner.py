"""From audits to plans: the best chain of steps for each cell, at each of a range of prices for a millisecond."""

import math
from typing import NamedTuple

import numpy as np

from edged.bandit.audits import BINS, MARGINS, Evidence
from edged.bandit.cells import DISTANCE
from edged.bandit.estimates import borrowed, nearby, shrunk
from edged.bandit.lattice import Lattice
from edged.bandit.terms import Floats

_PRICES = 24
_POINTS_PER_E = 0.017  # The accuracy that must be gained for a plan to be worth e times the cost, at an effort of 1.
_MOST_LOSS = 0.015  # Against the most accurate plan, at an effort of 1.

# What is assumed until audits say otherwise: regret falls with the margin, and each step removes some of it.
_MIDDLES = (MARGINS + np.append(MARGINS[1:], 1)) / 2
_PRIOR_REGRET, _PRIOR_KEPT = 0.25 * (1 - _MIDDLES) ** 4 + 0.001, 0.5
_PRIOR_BINS = np.diff(np.append(MARGINS, 1) ** 1.5)
_PRIOR_MOVES = np.exp(-abs(_MIDDLES - _MIDDLES[:, None] - 0.1) / 0.15)
_PRIOR_MOVES /= _PRIOR_MOVES.sum(axis=1, keepdims=True)

Chain = list[tuple[int, float]]  # Steps of the lattice, each with the margin that is enough to stop before it.


class _Estimates(NamedTuple):
    """Shaped as the evidence is."""

    share: Floats  # Of the photos in each state.
    regret: Floats
    moves: Floats


def _refined(regret: Floats, photos: Floats, prior: Floats, scale_strength: float, bin_strength: float) -> Floats:
    """Scale the prior's curve to fit all the bins at once, then let each bin depart from it."""
    scale = shrunk(regret.sum(axis=-1), (photos * prior).sum(axis=-1), 1.0, scale_strength)
    return np.maximum(shrunk(regret, photos, prior * np.maximum(scale, 0.02)[..., None], bin_strength), 1e-5)


def _estimate(lattice: Lattice, evidence: Evidence, cells: list[int]) -> _Estimates:
    """A row borrows from the same row in other cells, and those from all the rows that have run as many steps."""
    photos, regret, moves = evidence
    lengths = np.concatenate([lattice.length, lattice.length[lattice.target]])
    kinds = 2 * lengths + (np.arange(len(lengths)) >= lattice.states)
    prior = _PRIOR_REGRET * _PRIOR_KEPT ** (lengths - 1.0)[:, None]
    all_photos, all_regret = photos.sum(axis=0), regret.sum(axis=0)
    for kind in set(kinds.tolist()):
        rows = kinds == kind
        prior[rows] = _refined(all_regret[rows].mean(axis=0), all_photos[rows].mean(axis=0), prior[rows][0], 0.5, 15)
    photos_near, regret_near = nearby(photos)[cells], nearby(regret)[cells]
    around = _refined(regret_near + regret[cells], photos_near + photos[cells], prior, 0.5, 40)

    seen = photos[:, : lattice.states]
    onward = shrunk(moves.sum(axis=0), moves.sum(axis=(0, 3))[..., None], _PRIOR_MOVES, 3)
    return _Estimates(
        share=borrowed(seen, seen.sum(axis=2, keepdims=True), _PRIOR_BINS, 15)[cells],
        regret=_refined(regret[cells], photos[cells], around, 2, 60),
        moves=shrunk(moves[cells], moves[cells].sum(axis=3, keepdims=True), onward, 10),
    )


class Frontier:
    """Solved backward from the longest states. Arrays end in an axis of prices."""

    def __init__(self, lattice: Lattice, evidence: Evidence, costs_ms: Floats) -> None:
        traffic = evidence.photos[:, : len(lattice.panel)].sum(axis=(1, 2)) + 1e-9
        cells = np.flatnonzero(traffic >= min(0.01 * traffic.sum(), traffic.max())).tolist()
        self._lattice = lattice
        # A cell with next to no audits takes the plan of the nearest that has some.
        self._nearest = (DISTANCE[:, cells] - traffic[cells] / (2 * traffic.sum())).argmin(axis=1)
        prices = np.geomspace(5e-4 / costs_ms.sum(), 0.2 / np.sort(costs_ms)[:2].mean(), _PRICES)
        estimates = _estimate(lattice, evidence, cells)
        saved, spent = self._solve(estimates, costs_ms, prices)

        starts = len(lattice.panel)
        share = estimates.share[:, :starts, :, None]
        loss = (share * (estimates.regret[:, :starts, :, None] - saved[:, :starts])).sum(axis=2)
        cost_ms = costs_ms[lattice.starts, None] + (share * spent[:, :starts]).sum(axis=2)
        self._start = (loss + prices * cost_ms).argmin(axis=1)
        weights = traffic[cells] / traffic[cells].sum()
        self.loss: Floats = weights @ np.take_along_axis(loss, self._start[:, None], 1)[:, 0]
        self.cost_ms: Floats = weights @ np.take_along_axis(cost_ms, self._start[:, None], 1)[:, 0]

    def choose(self, effort: float) -> int:
        """The price to plan at. Costs count by their ratios, so that one effort suits any pool on any machine."""
        worth = self.loss + _POINTS_PER_E / effort * np.log(self.cost_ms)
        return int(np.where(self.loss <= self.loss.min() + _MOST_LOSS / effort, worth, np.inf).argmin())

    def chain(self, cell: int, price: int) -> Chain:
        lattice, row = self._lattice, self._nearest[cell]
        state = self._start[row, price]
        chain = [(int(lattice.starts[state]), math.inf)]
        while doubtful_bins := self._bins[row, state, price]:
            move = self._move[row, state, price]
            chain.append((int(lattice.step[move]), MARGINS.item(doubtful_bins) if doubtful_bins < BINS else math.inf))
            state = lattice.target[move]
        return chain

    def _solve(self, estimates: _Estimates, costs_ms: Floats, prices: Floats) -> tuple[Floats, Floats]:
        """The regret that going on saves, and what it spends, by cell, state, bin and price."""
        lattice, (share, regret, moves) = self._lattice, estimates
        cells = np.arange(len(share))[:, None, None]
        ahead = np.zeros((2, len(share), lattice.states, BINS, _PRICES))
        self._move, self._bins = np.zeros((2, len(share), lattice.states, _PRICES), int)
        for length in range(lattice.length.max() - 1, 0, -1):
            states = np.flatnonzero(lattice.length == length)
            layer = np.flatnonzero(lattice.length[lattice.source] == length)
            source = lattice.source[layer]
            step = np.empty((2, len(share), len(layer), BINS, _PRICES))
            step[0] = (regret[:, source] - regret[:, lattice.states + layer])[..., None]
            step[1] = costs_ms[lattice.step[layer], None, None]
            _, here, there = np.intersect1d(layer, lattice.onward, return_indices=True)
            step[:, :, here] += moves[:, there] @ ahead[:, :, lattice.target[layer[here]]]

            worth = (share[:, source, :, None] * (step[0] - prices * step[1])).cumsum(axis=2)
            exits = lattice.exits[states] - layer[0]
            best = np.where((exits >= 0)[..., None], worth.max(axis=2)[:, np.maximum(exits, 0)], 0)
            chosen = np.maximum(exits[np.arange(len(states))[:, None], best.argmax(axis=2)], 0)
            picked = cells, chosen, slice(None), np.arange(_PRICES)
            bins = np.where(best.max(axis=2) > 0, worth[picked].argmax(axis=3) + 1, 0)
            self._move[:, states], self._bins[:, states] = layer[chosen], bins
            for total, part in zip(ahead, step, strict=True):
                total[:, states] = (part[picked] * (np.arange(BINS) < bins[..., None])).swapaxes(2, 3)
        return ahead[0], ahead[1]
