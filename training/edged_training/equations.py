"""The equations of Zhu et al., "The Joint Decision of Multi-Participants".

The paper numbers heads from the deepest. Here, as on a card, every sequence of heads starts with the shallowest.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def loss_weights(heads: int, k: float = 1) -> list[float]:
    """Equation 1, with the network's own output weighing 1."""
    return [1 / (k * math.exp(m - 1)) for m in range(heads, 1, -1)] + [1.0]


def exit_weights(heads: int, k: float = 1, mu: float = 0.5) -> list[float]:
    """Each head's factor in equation 3."""
    *added, own = loss_weights(heads, k)
    return [mu * alpha for alpha in added] + [own]


def joint_loss(logits: Sequence[Tensor], labels: Tensor, photo_weights: Tensor, alphas: Sequence[float]) -> Tensor:
    """Equation 2 over equation 6, in which a photo's weight scales its one-hot label."""
    losses = [functional.cross_entropy(head, labels, reduction="none") for head in logits]
    return (sum(alpha * loss for alpha, loss in zip(alphas, losses, strict=True)) * photo_weights).mean()


def joint_output(outputs: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    """Equation 3 over a network's heads, and equation 7 over networks."""
    return torch.stack([weight * output for weight, output in zip(weights, outputs, strict=True)]).sum(0)


def vote_weight(right: int, photos: int, epsilon: float = 10) -> float:
    """Equation 4, kept finite and positive.

    No mistake counts as half a mistake. Under 53% the equation falls to zero and below, although such a network
    is far better than chance among many classes, so a small weight that still grows with accuracy takes over.
    """
    accuracy = min(max(right, 0.5), photos - 0.5) / photos
    return max(math.log(accuracy / (1 - accuracy)), accuracy / 4) / epsilon


def reweigh(photo_weights: Tensor, right: Tensor, vote: float) -> Tensor:
    """Equation 5, made to favour the photos that were wrong at any accuracy.

    The equation multiplies wrong photos by exp(vote - ln 2) and divides right ones by it, which is backwards for a
    vote under ln 2. There the exponent is AdaBoost's, the vote itself, tapering to meet the equation at ln 2.
    """
    boost = min(vote, abs(vote - math.log(2)))
    return photo_weights * torch.where(right, math.exp(-boost), math.exp(boost))
