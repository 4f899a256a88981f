"""Made-up recordings, for pools that nobody has: very large ones, or ones with a known flaw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def invent(
    skills: Sequence[float], costs_ms: Sequence[float], *, classes: int = 10, photos: int = 2000, seed: int = 0
) -> dict[str, NDArray[Any]]:
    """A recording's arrays. Photos differ in ease, and the models share some of their mistakes.

    With ten classes, a skill of 2 is right on about two photos in three, and one of 4 on nine in ten.
    """
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=photos)
    logits = 0.7 * rng.standard_normal((len(skills), photos, classes), np.float32)
    logits += 0.7 * rng.standard_normal((photos, classes), np.float32)
    logits[:, np.arange(photos), labels] += np.outer(skills, rng.gamma(6, 1 / 6, photos))
    return {
        "logits": 2 * logits,
        "labels": labels,
        "models": np.array([f"model-{index}" for index in range(len(skills))]),
        "cost_ms": np.array(costs_ms, float),
        "group": np.zeros(photos, int),
        **dict.fromkeys(("width", "height"), np.full(photos, 300)),
        **dict.fromkeys(("brightness", "contrast"), np.full(photos, 0.3)),
    }
