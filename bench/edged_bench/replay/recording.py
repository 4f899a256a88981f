"""A pool's outputs on labelled photos, as `edged-bench record` writes them and `edged-bench replay` reads them."""

import hashlib
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from edged.bandit import Context, Step
from edged.bandit.terms import Floats, Probabilities
from edged.errors import InvalidInputError

FORMAT = 1
MAX_BYTES = 2_000_000_000  # Unpacked.

_BY_PHOTO = ("labels", "group", "width", "height", "brightness", "contrast")


@dataclass(frozen=True)
class Recording:
    """A row is a step. Without the optional arrays `stage`, `exit_weight` and `vote_weight`, each is a whole model."""

    names: list[str]  # Each step's model.
    steps: list[Step]
    costs_ms: Floats
    probabilities: Probabilities  # Steps, photos, classes.
    labels: NDArray[np.int64]
    groups: NDArray[np.int64]  # From 0.
    contexts: list[Context]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
            if size > MAX_BYTES:
                raise ValueError(f"it unpacks to {size:,} bytes, over the limit of {MAX_BYTES:,}")
            with np.load(path) as file:
                return cls.of(dict(file))
        except KeyError as error:
            problem = f"it has no array {error}"
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, TypeError, MemoryError) as error:
            problem = str(error)
        raise InvalidInputError(f"{path} is not a recording that can be replayed: {problem}. See `edged-bench record`")

    @classmethod
    def of(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        if (found := int(arrays.get("format", FORMAT))) > FORMAT:
            raise ValueError(f"it has format {found}, and this edged reads {FORMAT}, so upgrade edged")
        logits = arrays["logits"]
        if logits.ndim != 3 or not logits.size or logits.shape[2] < 2:
            raise ValueError(f"logits must be models by photos by two or more classes, and has shape {logits.shape}")
        rows, photos, classes = logits.shape
        arrays = {"stage": np.zeros(rows), "exit_weight": np.ones(rows), "vote_weight": np.zeros(rows)} | arrays
        sizes = dict.fromkeys(("models", "cost_ms", "stage", "exit_weight", "vote_weight"), rows)
        for name, size in (sizes | dict.fromkeys(_BY_PHOTO, photos)).items():
            if arrays[name].shape != (size,):
                raise ValueError(f"{name} must have shape ({size},), and has {arrays[name].shape}")
            if name != "models" and not (np.isfinite(arrays[name]) & (arrays[name] >= 0)).all():
                raise ValueError(f"{name} must hold only finite numbers of 0 or more")
        if arrays["labels"].max() >= classes:
            raise ValueError(f"labels must be under {classes}, and reach {arrays['labels'].max()}")
        if not np.isfinite(peaks := logits.max(axis=2, keepdims=True)).all():
            raise ValueError("logits must hold no NaN or infinity")
        probabilities = np.exp(logits.astype(np.float32) - peaks.astype(np.float32))
        probabilities /= probabilities.sum(axis=2, keepdims=True)
        sides = np.sqrt(arrays["width"].astype(float) * arrays["height"])
        return cls(
            names=[str(name) for name in arrays["models"]],
            steps=_steps(arrays["stage"], arrays["exit_weight"], arrays["vote_weight"]),
            costs_ms=arrays["cost_ms"].astype(float),
            probabilities=probabilities,
            labels=arrays["labels"].astype(np.int64),
            groups=np.unique(arrays["group"], return_inverse=True)[1],
            contexts=list(map(Context, sides.tolist(), arrays["brightness"].tolist(), arrays["contrast"].tolist())),
        )

    @cached_property
    def models(self) -> list[list[int]]:
        """Each model's steps."""
        hashes = dict.fromkeys(step.model for step in self.steps)
        return [[index for index, step in enumerate(self.steps) if step.model == model] for model in hashes]

    @cached_property
    def joint(self) -> Probabilities:
        """Each whole model's output, with its exits fused."""
        if len(self.models) == len(self.steps):
            return self.probabilities
        weights = np.array([step.exit_weight for step in self.steps], np.float32)
        return np.stack([np.average(self.probabilities[rows], 0, weights[rows]) for rows in self.models])

    @cached_property
    def model_costs_ms(self) -> Floats:
        return np.array([self.costs_ms[rows].sum() for rows in self.models])

    @cached_property
    def accuracy(self) -> Floats:
        """Of each whole model in each group."""
        right = self.joint.argmax(axis=2) == self.labels
        return np.stack([right[:, self.groups == group].mean(axis=1) for group in range(self.groups.max() + 1)], axis=1)


def _steps(stages: Floats, exit_weights: Floats, vote_weights: Floats) -> list[Step]:
    steps: list[Step] = []
    for row, stage in enumerate(stages.astype(int).tolist()):
        if (stage and (not steps or stage != steps[-1].stage + 1)) or not exit_weights[row]:
            raise ValueError(f"row {row} must follow the stage before it, and have an exit_weight above 0")
        model = hashlib.sha256(str(row - stage).encode()).hexdigest()[:12]
        steps.append(Step(model, stage, float(exit_weights[row]), float(vote_weights[row]) or None))
    return steps
