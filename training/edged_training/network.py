"""A classifier as a chain of stages, each ending in an exit."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Stage(nn.Module):
    def __init__(self, body: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.body = body
        self.head = head

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(inputs)
        return self.head(features), features


class MultiExit(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, stages: Sequence[Stage], mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.stages = list(stages)
        self.chain = nn.ModuleList(stages)  # Registers the parameters. `stages` keeps their type.
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("std", torch.tensor(std))

    def normalise(self, pixels: Tensor) -> Tensor:
        """From uint8 (batch, height, width, 3) to what `forward` takes, laid out channels last."""
        return ((pixels / 255 - self.mean) / self.std).permute(0, 3, 1, 2)

    def forward(self, inputs: Tensor) -> list[Tensor]:
        """Every exit's logits, shallowest first."""
        exits = []
        for stage in self.stages:
            logits, inputs = stage(inputs)
            exits.append(logits)
        return exits

    def size(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def graphs(self) -> list[nn.Module]:
        """The stages as they are exported: the last gives logits alone."""
        *early, last = self.stages
        return [*early, nn.Sequential(last.body, last.head)]


def global_pool() -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
