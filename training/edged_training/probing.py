"""Fits a head to features that were computed once: logistic regression, tuned and calibrated on validation photos."""

import torch
from torch import Tensor
from torch.nn import functional

from edged_training.backbones import Probe

_KNEE = 4  # Features are squashed to half at this many times their mean size.
_PENALTIES = (0.3, 0.1, 0.03, 0.01, 0.003)  # L2, for features of unit length. Each fit starts from the one before.
_UNTUNED_PENALTY = 0.03
_SHARPNESSES = [2 ** (step / 8) for step in range(-8, 17)]  # The inverse of the temperature.
_MIN_TUNING_PHOTOS = 30


def fit(probe: Probe, features: Tensor, labels: Tensor, held_features: Tensor, held_labels: Tensor) -> None:
    probe.gain.copy_(1 / (_KNEE * features.abs().mean().clamp_min(1e-6)))
    squashed = probe.squash(features)
    centre = squashed.mean(0)
    length = (squashed - centre).norm(dim=1).mean().clamp_min(1e-6)
    inputs, held_inputs = (squashed - centre) / length, (probe.squash(held_features) - centre) / length

    weight = torch.zeros_like(probe.linear.weight, requires_grad=True)
    bias = torch.zeros_like(probe.linear.bias, requires_grad=True)
    tuned = len(held_labels) >= _MIN_TUNING_PHOTOS
    fits = []
    for penalty in _PENALTIES if tuned else [_UNTUNED_PENALTY]:
        _minimise(weight, bias, inputs, labels, penalty)
        with torch.no_grad():
            sharpness, loss = calibrate(functional.linear(held_inputs, weight, bias), held_labels)
            fits.append((loss, weight * sharpness, bias * sharpness))
    _, weight, bias = min(fits, key=lambda candidate: candidate[0])
    probe.linear.load_state_dict({"weight": weight / length, "bias": bias - weight @ centre / length})


def calibrate(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """The factor on the logits that best explains held-out labels, and its loss. Too few labels change nothing."""
    if len(labels) < _MIN_TUNING_PHOTOS:
        return 1, 0
    doubt = 1 / (len(labels) + 2)  # A sample with no mistake is no proof that there are none.
    losses = {s: functional.cross_entropy(logits * s, labels, label_smoothing=doubt).item() for s in _SHARPNESSES}
    return min(losses.items(), key=lambda item: item[1])


def _minimise(weight: Tensor, bias: Tensor, inputs: Tensor, labels: Tensor, penalty: float) -> None:
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=100, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = functional.cross_entropy(functional.linear(inputs, weight, bias), labels)
        total = total + penalty * weight.square().sum() / len(labels)
        total.backward()
        return total

    optimizer.step(loss)
