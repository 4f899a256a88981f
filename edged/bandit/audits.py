"""What audits teach. An audit runs a whole panel of models, so it shows what every plan would have answered.

A state's regret is how much less likely its answer is to be true than the audit's, as the jury of all the models
has it. That needs no label, and is far less noisy than one. A label on the same photo corrects it a little.
"""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from edged.bandit.cells import CELLS, cell_of
from edged.bandit.counters import Increment, Table
from edged.bandit.estimates import HALF_LIFE_PERIODS
from edged.bandit.jury import Jury
from edged.bandit.lattice import Indices, Lattice, fits, lattice_of, overlap
from edged.bandit.policy import Setup
from edged.bandit.terms import Floats, Reason, Trace

MARGINS = np.array([0, 0.05, 0.1, 0.16, 0.24, 0.34, 0.46, 0.6, 0.75, 0.88, 0.96])  # Where each bin starts.
BINS = len(MARGINS)

_LABELLED_FOR_HALF = 3000  # Once labelled audits stand for so many photos, they count as much as the jury.
_PHOTOS_FOR_HALF = 100  # Once audits with a new model stand for so many photos, those made without it count half.
_NAME = re.compile(r"adaptive/(regret|taught|reported|moves)/([0-8])/([1-9]\d?)((?:/[0-9a-f]{12}:[1-9]\d?)+)")


class Evidence(NamedTuple):
    """By cell. A row is a state, or after those a move, and a bin is the margin in that state or before that move."""

    photos: Floats  # Cells, rows, bins.
    regret: Floats  # The same: its sum on stopping in the state, or just after the move.
    moves: Floats  # Cells, onward moves, the bin before, the bin after.


def _table(sheet: str, cell: int, lattice: Lattice) -> Table:
    panel = "/".join(f"{model}:{stages}" for model, stages in lattice.panel)
    shape = (len(lattice.onward), BINS, BINS) if sheet == "moves" else (lattice.states + lattice.moves, BINS, 2)
    return Table(f"adaptive/{sheet}/{cell}/{lattice.size}/{panel}", shape, HALF_LIFE_PERIODS)


def _lattice(stages: dict[str, int], size: int) -> Lattice | None:
    if not stages or not fits(stages.values(), size):
        return None
    return lattice_of(tuple(sorted(stages.items())), min(size, len(stages)))


def audit_lessons(trace: Trace, jury: Jury, truth: Floats | None = None) -> list[Increment]:
    """What an audit adds by itself, or what the `truth` adds to that."""
    rows = {(said.model, said.stage): row for row, said in enumerate(trace.said[: trace.panel])}
    lattice = _lattice(Counter(model for model, _ in rows), trace.ensemble_size)
    if lattice is None or rows.keys() != set(lattice.steps):
        return []
    order = [rows[step] for step in lattice.steps]
    fused = lattice.members @ jury.votes[order] / (lattice.members @ jury.weights[order])[:, None]
    ranked = np.sort(fused, axis=1)
    bins: Indices = np.searchsorted(MARGINS, ranked[:, -1] - ranked[:, -2], "right") - 1
    chances = jury.belief if truth is None else truth - jury.belief
    regret = chances[jury.belief.argmax()] - chances[fused.argmax(axis=1)]

    amounts = np.full((lattice.states + lattice.moves, 2), trace.weight)
    amounts[:, 1] *= np.concatenate([regret, regret[lattice.target]])
    sheet = "regret" if truth is None else "taught" if trace.reason is Reason.ASKED else "reported"
    cell, where = cell_of(trace.context), (np.arange(len(amounts)), np.concatenate([bins, bins[lattice.source]]))
    increments = [Increment(_table(sheet, cell, lattice), where, amounts)]
    if truth is None and len(onward := lattice.onward):
        moves = np.arange(len(onward)), bins[lattice.source[onward]], bins[lattice.target[onward]]
        increments.append(Increment(_table("moves", cell, lattice), moves, trace.weight))
    return increments


def read_evidence(setup: Setup, lattice: Lattice, fairness: float) -> Evidence:
    """All that the audits of any panel say of this lattice. `fairness` is how far reported labels are a fair sample."""
    found = []
    for match, table in setup.tables(_NAME):
        sheet, cell, size, panel = match.groups()
        theirs = _lattice({part[:12]: int(part[13:]) for part in panel[1:].split("/")}, int(size))
        if theirs and table == _table(sheet, int(cell), theirs) and set(theirs.panel) & set(lattice.panel):
            found.append((sheet, int(cell), theirs, set(theirs.panel) >= set(lattice.panel), setup.read(table)))
    current = sum(values[0, :, 0].sum() for sheet, _, _, whole, values in found if whole and sheet == "regret")

    regret, labelled = np.zeros((2, CELLS, lattice.states + lattice.moves, BINS, 2))
    moves = np.zeros((CELLS, len(lattice.onward), BINS, BINS))
    for sheet, cell, theirs, whole, values in found:
        old, new = overlap(theirs, lattice)
        if sheet == "moves":
            old, new = old - theirs.states, new - lattice.states
            both = np.isin(old, theirs.onward) & np.isin(new, lattice.onward)
            old, new = np.searchsorted(theirs.onward, old[both]), np.searchsorted(lattice.onward, new[both])
        share = 1 if whole else _PHOTOS_FOR_HALF / (_PHOTOS_FOR_HALF + current)
        sums = {"moves": moves, "regret": regret}.get(sheet, labelled)
        sums[cell, new] += values[old] * (share * fairness if sheet == "reported" else share)
    judged, known = (np.maximum(sums[..., 0].sum(axis=(0, 2)), 0) for sums in (regret, labelled))
    correction = labelled[..., 1] * (judged / (known + _LABELLED_FOR_HALF))[:, None]
    return Evidence(regret[..., 0], regret[..., 1] + correction, moves)
