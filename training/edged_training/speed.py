"""Times an epoch of `joint` against the loop of a PyTorch tutorial, on the same network and photos."""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from rich.table import Table
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

from edged.console import out
from edged.errors import InvalidInputError
from edged_training import architectures, equations
from edged_training.dataset import Example
from edged_training.devices import Devices, joined
from edged_training.joint import new_trainer, preprocess_of
from edged_training.pixels import spool
from edged_training.settings import Joint

_ROUNDS = 3


def compare(settings: Joint, data: Path, photos: int, device: Literal["auto", "cpu", "cuda"]) -> None:
    augmentation = [transforms.RandomCrop(settings.size, settings.size // 8), transforms.RandomHorizontalFlip()]
    to_tensor = [transforms.ToTensor(), transforms.Normalize((0.5,) * 3, (0.25,) * 3)]
    folder = datasets.ImageFolder(data, transforms.Compose(augmentation + to_tensor))
    if len(folder) < photos:
        raise InvalidInputError(f"expected {photos:,} photos in {data}, and found {len(folder):,}: lower --photos")
    chosen = [index * len(folder) // photos for index in range(photos)]
    labels, classes = np.array(folder.targets)[chosen], len(folder.classes)

    started = time.perf_counter()
    examples = [Example(Path(folder.samples[index][0]), "", "") for index in chosen]
    pixels = spool(examples, preprocess_of(settings), Path(tempfile.gettempdir()))
    decoding_s = time.perf_counter() - started

    with joined(device) as best:
        loops: dict[str, Callable[[], object]] = {}
        for workers in (0, 2):
            loader = DataLoader(
                Subset(folder, chosen),
                settings.batch_size,
                shuffle=True,
                drop_last=True,
                num_workers=workers,
                persistent_workers=workers > 0,
                pin_memory=best.device.type == "cuda",
            )
            loops[f"DataLoader, {workers} workers"] = _plain_loop(settings, loader, classes, best.device)
        for dtype in dict.fromkeys([torch.float32, best.dtype]):
            trainer = new_trainer(settings, 1, pixels, labels, torch.ones(photos), classes, Devices(best.device, dtype))
            scaler = torch.GradScaler(best.device.type, enabled=dtype == torch.float16)
            name = f"edged-train, {str(dtype).removeprefix('torch.')}"
            loops[name] = partial(trainer.epoch, 0, trainer.network, scaler, name)
        rounds = [{name: _seconds(loop) for name, loop in loops.items()} for _ in range(_ROUNDS)]

    medians = {name: statistics.median(times[name] for times in rounds) for name in loops}
    plain_s = min(seconds for name, seconds in medians.items() if name.startswith("DataLoader"))
    table = Table("loop", f"seconds an epoch, median of {_ROUNDS}", "speed", box=None)
    for name, seconds in medians.items():
        table.add_row(name, f"{seconds:.2f}", f"{plain_s / seconds:.2f}x")
    out.print(table, f"edged-train decodes the photos once for all epochs, which took {decoding_s:.2f} s.")


def _plain_loop(
    settings: Joint, loader: DataLoader[tuple[torch.Tensor, int]], classes: int, device: torch.device
) -> Callable[[], float]:
    network = architectures.build(settings, classes).to(device)
    optimizer = torch.optim.SGD(network.parameters(), 0.01, momentum=0.9, nesterov=True, weight_decay=5e-4)
    alphas = equations.loss_weights(len(network.stages))

    def epoch() -> float:
        total = ones = torch.ones((), device=device)
        for inputs, labels in loader:
            loss = equations.joint_loss(network(inputs.to(device)), labels.to(device), ones, alphas)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total = total + loss.detach()
        return total.item()  # Waits for a GPU to finish.

    return epoch


def _seconds(loop: Callable[[], object]) -> float:
    started = time.perf_counter()
    loop()
    return time.perf_counter() - started
