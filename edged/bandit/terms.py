"""The plain values that pass between the engine, the policies and the tickets."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edged.bandit.cells import NAMES, Grid, cell_of
from edged.bandit.cells import Context as Context

PolicyName = Literal["adaptive", "ade", "ucb1", "random", "all"]
Probabilities = NDArray[np.float32]
Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Step:
    """One stage of one model. A pool's steps are listed model by model, shallowest stage first."""

    model: str  # The model's content hash: 12 hex digits.
    stage: int = 0
    exit_weight: float = 1.0
    vote_weight: float | None = None


class Verdict(NamedTuple):
    """Feedback: the true class, or only whether the answer was right."""

    label: int | None = None
    correct: bool | None = None


class Said(NamedTuple):
    """A step's best few classes, best first."""

    model: str
    stage: int
    classes: tuple[int, ...]
    probabilities: tuple[float, ...]
    weight: float = 1.0  # Its vote in the fusion.
    tilts: tuple[float, ...] = ()  # If its probabilities were corrected, the logarithm of the factor for each.


class Reason(Enum):
    """Why a plan ran what it ran. Tickets store the position, so new members go last."""

    CONFIDENT = "It stopped early: another step was unlikely to change the answer."
    COMPLETE = "It ran every step of its plan."
    DEADLINE = "It stopped early: the next step could not finish before the caller's deadline."
    LOAD = "It stopped early: the daemon was under pressure."
    AUDIT = "It explored: this photo was an audit, which runs more models to learn which to trust."
    EXPLORING = "It explored: these models had been tried too little on such photos."
    RANDOM = "It ran models drawn at random."
    ASKED = "It ran every model, as the caller asked."
    CHECK = "It was sure after one step, and ran a second model only to check that the two still agree."


class Trace(NamedTuple):
    """All that is needed to explain an answer, and to learn from feedback on it."""

    context: Context
    policy: PolicyName
    grid: Grid
    reason: Reason
    answer: int
    score: float  # As the caller saw it.
    confidence: float  # The same before calibration.
    weight: float  # The photos that this audit stands for, or 0 if it was not one.
    said: tuple[Said, ...]
    ensemble_size: int = 1
    panel: int = 0  # How many of an audit's first steps may appear in plans. The rest were on trial.
    classes: int = 0  # How many the pool has, if steps have tilts.

    @property
    def cell(self) -> str:
        """The cell's readable name."""
        if self.policy == "adaptive":
            return NAMES[cell_of(self.context)]
        return self.grid.name(self.grid.cell_of(self.context))


class Outcome(NamedTuple):
    scores: Probabilities
    trace: Trace


@dataclass(frozen=True, slots=True)
class CellReport:
    name: str
    labels: int
    plan: tuple[int, ...]  # Indices of steps, in the order in which they run.
    accuracy: dict[str, float | None]  # By model hash. None without labels.


@dataclass(frozen=True, slots=True)
class Report:
    cells: tuple[CellReport, ...]
    benched: tuple[str, ...] = ()  # Hashes of the models that have gone bad.
