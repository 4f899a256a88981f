"""A torch model that is ready to export, wherever it came from."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from edged.card import Preprocess

if TYPE_CHECKING:
    from torch import nn

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True, kw_only=True)
class Prior:
    """A model's outputs on validation photos. Each field is an array of the card's `prior` file."""

    logits: NDArray[np.floating]  # Log-probabilities, shaped (stages, photos, classes).
    labels: NDArray[np.integer]  # Each photo's true class.
    width: NDArray[np.integer]  # From each photo's header.
    height: NDArray[np.integer]
    brightness: NDArray[np.floating]  # As `Photo.context` gives them.
    contrast: NDArray[np.floating]
    photos: str  # Equal for two models only if they saw the same photos in the same order.


@dataclass(frozen=True, kw_only=True)
class Source:
    """The first stage takes (batch, 3, height, width) floats, `(pixels / 255 - mean) / std`.

    The last stage returns logits. Each one before it returns `(logits, features)`, and the next takes those features.
    """

    name: str  # The model's folder in the pool.
    origin: str = "torch"  # The card's `source`. Pools travel, so it holds no local path.
    labels: Sequence[str]
    preprocess: Preprocess
    stages: Sequence[nn.Module]
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD
    exit_weights: Sequence[float] | None = None  # One for each stage. Equal if unset.
    vote_weight: float | None = None
    prior: Prior | None = None


def name_from(text: str) -> str:
    """A model's name, made from that of a file or a repository."""
    return re.sub(r"[^\w.+@-]+", "-", text).strip(".+@-")[:100] or "model"
