"""The plain values that pass between the engine, the policies and the tickets."""

from dataclasses import dataclass
from typing import NamedTuple


class Context(NamedTuple):
    resolution: float  # The side, in pixels, of a square with the photo's area.
    brightness: float
    contrast: float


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
