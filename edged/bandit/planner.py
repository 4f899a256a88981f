"""From audits to plans: the best chain of steps for each cell, at each of a range of prices for a millisecond."""

import math
from typing import NamedTuple

import numpy as np

from edged.bandit.audits import BINS, MARGINS, Evidence
from edged.bandit.cells import DISTANCE
from edged.bandit.estimates import nearby, shrunk
from edged.bandit.lattice import Lattice
from edged.bandit.terms import Floats

# All three are for an effort of 1. What running a step of typical cost must gain:
_PRICE = 0.0146
_SMALL_LOSS = 0.008  # Against the most accurate plan. A higher price is taken if it loses no more than this.
_MOST_LOSS = 0.009  # Against the best fixed ensemble. A lower price is taken to lose no more than this.
_LADDER = np.array([20, 8, 5, 3, 2, 1.5, 1, 0.8, 0.63, 0.45, 0.3, 0.15, 0.07, 0.01])  # The prices tried, as multiples.
_PRICES = len(_LADDER)

# What is assumed until audits say otherwise: regret falls with the margin, and each step removes some of it.
_MIDDLES = (MARGINS + np.append(MARGINS[1:], 1)) / 2
_PRIOR_REGRET, _PRIOR_KEPT = 0.25 * (1 - _MIDDLES) ** 3 + 0.001, 0.5
_PRIOR_BINS = np.diff(np.append(MARGINS, 1) ** 1.5)
_PRIOR_MOVES = np.exp(-abs(_MIDDLES - _MIDDLES[:, None] - 0.1) / 0.15)
_PRIOR_MOVES /= _PRIOR_MOVES.sum(axis=1, keepdims=True)

_BORROWED = 0.08  # What a photo in the next cell counts for.
_SMOOTHING = 0.5 ** abs(np.arange(BINS) - np.arange(BINS)[:, None])

Chain = list[tuple[int, float]]  # Steps of the lattice, each with the margin that is enough to stop before it.


class _Estimates(NamedTuple):
    """Shaped as the evidence is."""

    share: Floats  # Of the photos in each state.
    regret: Floats
    moves: Floats


def _estimate(lattice: Lattice, evidence: Evidence, cells: list[int]) -> _Estimates:
    """A cell borrows from its neighbours, a row from the rows that have run as many steps, and a bin from the next."""
    photos, regret, moves = ((sums + _BORROWED * nearby(sums))[cells] for sums in evidence)
    lengths = np.concatenate([lattice.length, lattice.length[lattice.target]])
    kinds = 2 * lengths + (np.arange(len(lengths)) >= lattice.states)
    curve = _PRIOR_REGRET * _PRIOR_KEPT ** (lengths - 1.0)[:, None]
    mean = np.empty_like(regret)
    for kind in set(kinds.tolist()):
        rows = kinds == kind
        mean[:, rows] = shrunk(regret[:, rows].mean(axis=1), photos[:, rows].mean(axis=1), curve[rows][0], 5)[:, None]
    # Move each row's mean along the curve to fit all its bins at once, then let each bin depart from that.
    mean += curve * shrunk((regret - photos * mean).sum(axis=2), (photos * curve).sum(axis=2), 0.0, 0.4)[..., None]
    mean += shrunk((regret - photos * mean) @ _SMOOTHING, photos @ _SMOOTHING, 0.0, 30)
    seen = photos[:, : lattice.states]
    return _Estimates(
        share=shrunk(seen, seen.sum(axis=2, keepdims=True), _PRIOR_BINS, 5),
        regret=mean.clip(-1, 1),
        moves=shrunk(moves, moves.sum(axis=3, keepdims=True), _PRIOR_MOVES, 1),
    )


class Frontier:
    """Solved backward from the longest states. Arrays end in an axis of prices."""

    def __init__(self, lattice: Lattice, evidence: Evidence, costs_ms: Floats, effort: float) -> None:
        traffic = evidence.photos[:, : len(lattice.panel)].sum(axis=(1, 2)) + 1e-9
        cells = np.flatnonzero(traffic >= min(0.01 * traffic.sum(), traffic.max())).tolist()
        self._lattice, self._effort = lattice, effort
        # A cell with next to no audits takes the plan of the nearest that has some.
        self._nearest = (DISTANCE[:, cells] - traffic[cells] / (2 * traffic.sum())).argmin(axis=1)
        # Only the ratios of costs count, so that one effort suits any pool on any machine.
        typical_ms = np.exp(np.log(costs_ms).mean())
        prices = _LADDER * _PRICE / (effort * typical_ms)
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
        stopping = (estimates.share * estimates.regret[:, : lattice.states]).sum(axis=2)
        self._ensemble_loss = max((weights @ stopping).min(), self.loss.min())

    def choose(self, haste: float) -> int:
        """The price to plan at, with the effort divided by `haste`."""
        allowance = haste / self._effort
        usual = (haste >= _LADDER) & (self.loss <= self._ensemble_loss + allowance * _MOST_LOSS)
        higher = (2 * haste >= _LADDER) & (self.loss <= self.loss.min() + allowance * _SMALL_LOSS)
        return int((usual | higher).argmax())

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
