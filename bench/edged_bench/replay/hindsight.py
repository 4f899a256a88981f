"""What a fixed choice would score, if it were picked knowing every label."""

import itertools
from typing import NamedTuple

import numpy as np

from edged.bandit.terms import Probabilities
from edged_bench.replay.recording import Recording

_CANDIDATES, _CLASSES = 12, 32  # The most accurate models to combine, and the likeliest classes of each photo.
_MARGINS = np.linspace(0, 1, 21)


class Fixed(NamedTuple):
    name: str
    accuracy: float
    mean_cost_ms: float


class Hindsight:
    """Models are fused by their plain mean."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        likeliest = np.argsort(-recording.joint.max(axis=0), axis=1)[:, :_CLASSES]
        self._outputs: Probabilities = np.take_along_axis(recording.joint, likeliest[None], 2)
        self._true = likeliest == recording.labels[:, None]

    def best_ensemble(self, size: int, without: int | None = None) -> Fixed:
        models = self._best(size, without)
        cost_ms = float(self._recording.model_costs_ms[models].sum())
        return Fixed(self._name(models, " + "), self._accuracy(self._outputs[models].sum(axis=0)), cost_ms)

    def cascades(self, size: int) -> list[Fixed]:
        """The best ensemble, cheapest model first, stopping at one margin: one for each margin."""
        costs_ms = self._recording.model_costs_ms
        models = sorted(self._best(size), key=costs_ms.__getitem__)
        fused = self._outputs[models].cumsum(axis=0) / np.arange(1, len(models) + 1)[:, None, None]
        leads = np.diff(np.sort(fused[:-1], axis=2)[..., -2:])[..., 0]
        cascades = []
        for margin in _MARGINS:
            last = np.logical_and.accumulate(leads < margin).sum(axis=0)
            accuracy, cost_ms = self._accuracy(fused[last, np.arange(len(last))]), costs_ms[models].cumsum()[last]
            cascades.append(
                Fixed(f"{self._name(models, ', then ')}, to a margin of {margin:g}", accuracy, cost_ms.mean())
            )
        return cascades

    def baselines(self, size: int) -> dict[str, Fixed]:
        """The cascade is the cheapest that comes within half a point of the ensemble."""
        ensemble, cascades = self.best_ensemble(size), self.cascades(size)
        near = next((each for each in cascades if each.accuracy >= ensemble.accuracy - 0.005), cascades[-1])
        return {"best_single_model": self.best_ensemble(1), "best_fixed_ensemble": ensemble, "fixed_cascade": near}

    def _best(self, size: int, without: int | None = None) -> list[int]:
        ranked = sorted(range(len(self._outputs)), key=lambda model: -self._accuracy(self._outputs[model]))
        models = [model for model in ranked if model != without][: max(_CANDIDATES, size)]
        ensembles = map(list, itertools.combinations(models, min(size, len(models))))
        return max(ensembles, key=lambda ensemble: self._accuracy(self._outputs[ensemble].sum(axis=0)))

    def _accuracy(self, fused: Probabilities) -> float:
        return float(self._true[np.arange(len(fused)), fused.argmax(axis=1)].mean())

    def _name(self, models: list[int], between: str) -> str:
        return between.join(self._recording.names[self._recording.models[model][0]] for model in models)
