"""The truth about one photo, as the steps that ran would have it and as feedback tells it."""

from collections.abc import Sequence

import numpy as np

from edged.bandit.terms import Floats, Said

# A mean of probabilities is less sure than it has a right to be. This power makes up for that.
SHARPNESS = 1.6


class Jury:
    """Every array is over the classes that some step ranked among its best few, the answer first."""

    def __init__(self, steps: Sequence[Said], answer: int) -> None:
        classes = dict.fromkeys([answer, *(index for said in steps for index in said.classes)])
        self._columns = {index: column for column, index in enumerate(classes)}
        self.weights = np.array([said.weight for said in steps]) + 1e-12
        rows = [[1e-6] * len(classes) for _ in steps]
        for row, said in zip(rows, steps, strict=True):
            for index, probability in zip(said.classes, said.probabilities, strict=True):
                row[self._columns[index]] += probability
        self.votes: Floats = np.array(rows) * self.weights[:, None]  # By step.
        self.fused: Floats = self.votes.sum(axis=0)
        sharpened = self.fused**SHARPNESS
        self.belief: Floats = sharpened / sharpened.sum()

    def truth(self, label: int | None) -> Floats:
        """Each class's chance given a label, or given None, a thumbs-down. The true class may be none of them."""
        if label is not None:
            return np.array([float(index == label) for index in self._columns])
        unlisted = 0.05 + 0.5 * max(1 - self.fused.sum() / self.weights.sum(), 0)
        chances: Floats = self.belief * (1 - unlisted)
        chances[0] = 0
        chances /= chances.sum() + unlisted
        return chances
