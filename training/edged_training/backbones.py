"""Pretrained timm networks, given new heads and, if asked, cut into stages."""

from itertools import pairwise
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from edged.card import Preprocess
from edged.errors import InvalidInputError, ModelError
from edged_training.network import MultiExit, Stage, global_pool

_EARLY_EXITS = 2  # Shallower pretrained features are too plain to classify by.


class Probe(nn.Module):
    """A linear classifier on pooled features. It first squashes them, so that a few large ones do not decide."""

    gain: Tensor

    def __init__(self, pool: nn.Module, features: int, classes: int) -> None:
        super().__init__()
        self.pool = pool
        self.linear = nn.Linear(features, classes)
        self.register_buffer("gain", torch.ones(()))

    def squash(self, pooled: Tensor) -> Tensor:
        return functional.softsign(pooled * self.gain)

    def forward(self, features: Tensor) -> Any:
        return self.linear(self.squash(self.pool(features)))


def probes(network: MultiExit) -> list[Probe]:
    return [stage.head for stage in network.stages if isinstance(stage.head, Probe)]


def preprocess_of(name: str) -> Preprocess:
    """The backbone's own input size, filled by the photo's whole shorter side."""
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:  # timm knows the architecture, and not the tag.
        config = None
    if config is None or not config.has_weights:
        raise InvalidInputError(f"timm has no pretrained model {name!r}: `timm.list_pretrained()` gives the names")
    _, height, width = config.input_size
    return Preprocess(size=(width, height), resize=(width, height))


def build(name: str, classes: int, *, exits: bool, pretrained: bool) -> MultiExit:
    width, height = preprocess_of(name).size
    try:
        model: Any = timm.create_model(name, pretrained=pretrained, num_classes=0).eval()
    except Exception as error:  # The hub's client and its HTTP library share no base class.
        raise ModelError(f"cannot fetch {name} from the Hugging Face hub: {error}") from None
    sample = torch.linspace(-1, 1, 3 * height * width).view(1, 3, height, width)
    bodies = _cut(model, sample) if exits else [model]
    if not bodies:
        raise InvalidInputError(f"{name} is not a chain of shrinking feature maps, so it cannot take --exits")
    stages = []
    for body in bodies:
        with torch.no_grad():
            sample = body(sample)
        stages.append(
            Stage(body, Probe(global_pool() if sample.ndim == 4 else nn.Identity(), sample.shape[1], classes))
        )
    return MultiExit(stages, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])


@torch.no_grad()
def _cut(model: nn.Module, sample: Tensor) -> list[nn.Module]:
    """The model's layers in groups that end where the feature map shrinks, or none if they do not run as a chain."""
    layers = [layer for child in model.children() for layer in (child if type(child) is nn.Sequential else [child])]
    features, cuts = sample, []
    try:
        for index, layer in enumerate(layers):
            before, features = features, layer(features)
            if index and features.ndim == 4 and 1 < features.shape[2] < 0.75 * before.shape[2]:
                cuts.append(index)
        if not cuts or not torch.allclose(features, model(sample), atol=1e-4):
            return []
    except Exception:  # Layers that were never meant to follow each other fail in any way.
        return []
    edges = [0, *cuts[-_EARLY_EXITS:], len(layers)]
    return [nn.Sequential(*layers[start:end]) for start, end in pairwise(edges)]
