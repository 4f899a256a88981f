"""The training loop of both commands. Each epoch has its own seed, so a resumed run repeats an unbroken one."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from edged.console import progress
from edged.errors import InvalidInputError
from edged_training import checkpoints
from edged_training.augmentation import augment
from edged_training.devices import Devices
from edged_training.equations import joint_loss
from edged_training.network import MultiExit
from edged_training.pixels import Pixels
from edged_training.settings import Settings


@dataclass(frozen=True)
class Lesson:
    """What a network is trained on."""

    pixels: Pixels
    labels: NDArray[np.int64]
    photo_weights: NDArray[np.float32]
    loss_weights: Sequence[float]  # One for each exit.
    seed: int


@dataclass(frozen=True)
class Trainer:
    network: MultiExit  # Already on its device.
    optimizer: torch.optim.Optimizer
    lesson: Lesson
    settings: Settings
    devices: Devices

    def train(self, name: str, checkpoint: Path) -> None:
        """Train from the checkpoint on, if there is one. Every process ends with the leader's weights."""
        devices, epochs = self.devices, self.settings.epochs
        done = checkpoints.restore(checkpoint, self.network, self.optimizer) if checkpoint.exists() else 0
        if done:
            devices.say(f"{name}: resuming after epoch {done}")
        model = nn.parallel.DistributedDataParallel(self.network) if devices.count > 1 else self.network
        scaler = torch.GradScaler(devices.device.type, enabled=devices.dtype == torch.float16)
        for epoch in range(done, epochs):
            started, title = time.perf_counter(), f"{name}: epoch {epoch + 1} of {epochs}"
            loss = float(np.mean(devices.gather(self.epoch(epoch, model, scaler, title))))
            if not math.isfinite(loss):
                raise InvalidInputError(f"{title} diverged: lower --learning-rate, and use a new --out")
            if devices.leads:
                checkpoints.save(checkpoint, self.network, self.optimizer, epoch + 1)
            devices.say(f"{title}, loss {loss:.3f}, {time.perf_counter() - started:.1f} s")
        devices.wait()
        checkpoints.restore(checkpoint, self.network)

    def epoch(self, epoch: int, model: nn.Module, scaler: torch.GradScaler, title: str) -> float:
        """One pass through `model`, the network or a wrapper of it. Returns the mean loss."""
        lesson, settings, devices = self.lesson, self.settings, self.devices
        size = min(settings.batch_size, len(lesson.labels))  # Of all processes together.
        if size < 2 * devices.count:
            raise InvalidInputError(f"a batch of {size} photos is too small for {devices.count} processes: use fewer")
        steps = len(lesson.labels) // size
        random = np.random.default_rng([lesson.seed, epoch])
        batches = random.permutation(len(lesson.labels))[: steps * size].reshape(steps, size)
        torch.manual_seed(int(random.integers(2**62)) + devices.rank)

        model.train()
        total = torch.zeros((), device=devices.device)
        for step in progress(range(steps), title) if devices.leads else range(steps):
            for group in self.optimizer.param_groups:
                group["lr"] = settings.learning_rate * schedule(epoch + (step + 0.5) / steps, settings)
            batch = batches[step, devices.rank :: devices.count]
            inputs = augment(self.network.normalise(devices.send(lesson.pixels[batch])), settings.flip, settings.cutout)
            labels, weights = devices.send(lesson.labels[batch]), devices.send(lesson.photo_weights[batch])
            with devices.autocast():
                loss = joint_loss(model(inputs), labels, weights, lesson.loss_weights)
            self.optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(self.optimizer)
            scaler.update()
            total += loss.detach()
        return total.item() / steps


def schedule(epochs_done: float, settings: Settings) -> float:
    """The share of the learning rate to use: SGDR with periods of 1, 2, 4... epochs, or a warm-up and one cosine."""
    if settings.restarts:
        period = 2 ** math.floor(math.log2(epochs_done + 1))
        start = period - 1
        end = min(start + period, settings.epochs)  # The last period is cut to fit, so that training ends annealed.
    else:
        start, end = min(settings.epochs / 10, 5), settings.epochs
        if epochs_done < start:
            return float(epochs_done / start)
    return (1 + math.cos(math.pi * (epochs_done - start) / (end - start))) / 2


def batches(pixels: Pixels, devices: Devices) -> list[Pixels]:
    """Pictures in batches for inference: large on a GPU, and on a CPU small enough to stay in its cache."""
    size = max(1, (2_000_000 if devices.device.type == "cuda" else 400_000) // math.prod(pixels.shape[1:3]))
    return [pixels[start : start + size] for start in range(0, len(pixels), size)]


@torch.no_grad()
def predict(network: MultiExit, pixels: Pixels, classes: int, devices: Devices) -> Tensor:
    """Logits shaped (exits, photos, classes). The processes share the work, and each gets the whole."""
    network.eval()
    outputs = [torch.empty(len(network.stages), 0, classes)]
    for batch in batches(np.array_split(pixels, devices.count)[devices.rank], devices):
        with devices.autocast():
            outputs.append(torch.stack(network(network.normalise(devices.send(batch)))).float().cpu())
    return torch.cat(devices.gather(torch.cat(outputs, 1)), 1)
