"""The second paper's four networks in their CIFAR form, at any width, cut wherever the feature map shrinks."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from edged_training.network import MultiExit, Stage, global_pool
from edged_training.settings import Architecture, Joint

Scale = Callable[[int], int]


class Part(NamedTuple):
    """The layers that work at one scale of the feature map."""

    layers: list[nn.Module]
    channels: int
    activated: bool = True  # If not, a head starts with its own batch norm and ReLU.


def build(settings: Joint, classes: int) -> MultiExit:
    """An untrained network that leaves pixels in 0..1, until its `mean` and `std` are set."""
    parts = list(_PARTS[settings.arch](lambda channels: max(2, round(channels * settings.width))))
    if settings.heads == "none":
        parts = [parts[-1]._replace(layers=[layer for part in parts for layer in part.layers])]
    stages = []
    for index, part in enumerate(parts):
        later = parts[index + 1 :] if settings.heads == "exits" else []
        stages.append(Stage(nn.Sequential(*part.layers), _head(part, later, classes)))
    return MultiExit(stages, mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0))


def _head(part: Part, stands_in_for: Sequence[Part], classes: int) -> nn.Module:
    """Shallow features are too local to answer alone, so one convolution stands in for each of the next two parts.

    Halving the map first makes them cheap.
    """
    channels = part.channels
    layers: list[nn.Module] = [] if part.activated else [nn.BatchNorm2d(channels), nn.ReLU()]
    if stands_in_for:
        layers.append(nn.AvgPool2d(2))
    for later in stands_in_for[:2]:
        outputs = min(later.channels, 2 * channels)
        layers.append(_conv(channels, outputs, stride=2))
        channels = outputs
    return nn.Sequential(*layers, global_pool(), nn.Linear(channels, classes))


def _conv(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1, act: type[nn.Module] = nn.ReLU
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), act(inplace=True))


def _dense_conv(inputs: int, outputs: int, kernel: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), conv)


class _Residual(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch = branch
        self.shortcut = shortcut

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.add(self.branch(inputs), self.shortcut(inputs))


class _Dense(nn.Module):
    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(_dense_conv(inputs, 4 * growth, 1), _dense_conv(4 * growth, growth, 3))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([inputs, self.branch(inputs)], 1)


def _vgg16(scale: Scale) -> Iterator[Part]:
    inputs = 3
    for index, (channels, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]):
        layers: list[nn.Module] = [nn.MaxPool2d(2)] if index else []
        for _ in range(depth):
            layers.append(_conv(inputs, scale(channels)))
            inputs = scale(channels)
        if index == 4:  # The one hidden layer that is left of VGG's classifier.
            layers += [nn.MaxPool2d(2), _conv(inputs, inputs, kernel=1)]
        yield Part(layers, inputs)


def _resnet18(scale: Scale) -> Iterator[Part]:
    inputs = scale(64)
    for index, outputs in enumerate(map(scale, (64, 128, 256, 512))):
        layers = [] if index else [_conv(3, inputs)]
        for stride in (2 if index else 1, 1):
            branch = nn.Sequential(_conv(inputs, outputs, stride=stride), _conv(outputs, outputs, act=nn.Identity))
            shortcut = _conv(inputs, outputs, 1, stride, act=nn.Identity) if stride > 1 else nn.Identity()
            layers += [_Residual(branch, shortcut), nn.ReLU(inplace=True)]
            inputs = outputs
        yield Part(layers, inputs)


def _densenet_bc(scale: Scale) -> Iterator[Part]:
    """Depth 100, growth rate 12."""
    growth = scale(12)
    channels = 2 * growth
    layers: list[nn.Module] = [nn.Conv2d(3, channels, 3, padding=1, bias=False)]
    for index in range(3):
        if index:
            layers = [_dense_conv(channels, channels // 2, 1), nn.AvgPool2d(2)]
            channels //= 2
        layers += [_Dense(channels + layer * growth, growth) for layer in range(16)]
        channels += 16 * growth
        yield Part(layers, channels, activated=False)


def _mobilenetv2(scale: Scale) -> Iterator[Part]:
    inputs = scale(32)
    layers = [_conv(3, inputs, act=nn.ReLU6)]
    groups = [(16, 1, 1), (24, 2, 1), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for index, (channels, depth, first_stride) in enumerate(groups):
        if first_stride > 1:
            yield Part(layers, inputs, activated=False)
            layers = []
        for stride in [first_stride] + [1] * (depth - 1):
            hidden, outputs = inputs * (6 if index else 1), scale(channels)
            branch = nn.Sequential(
                _conv(inputs, hidden, 1, act=nn.ReLU6),
                _conv(hidden, hidden, 3, stride, groups=hidden, act=nn.ReLU6),
                _conv(hidden, outputs, 1, act=nn.Identity),
            )
            layers.append(_Residual(branch, nn.Identity()) if stride == 1 and inputs == outputs else branch)
            inputs = outputs
    yield Part([*layers, _conv(inputs, scale(1280), 1, act=nn.ReLU6)], scale(1280))


_PARTS: dict[Architecture, Callable[[Scale], Iterator[Part]]] = {
    "resnet18": _resnet18,
    "vgg16": _vgg16,
    "densenet-bc": _densenet_bc,
    "mobilenetv2": _mobilenetv2,
}
