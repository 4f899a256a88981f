"""Algorithm 1 of the second paper: multi-exit networks trained in turn, each on the mistakes of the one before."""

import numpy as np
import torch
from numpy.typing import NDArray

from edged.card import Preprocess
from edged_training import architectures, checkpoints, equations
from edged_training.dataset import Dataset
from edged_training.devices import Devices
from edged_training.network import MultiExit
from edged_training.pixels import Pixels, channel_statistics, spool
from edged_training.results import HELD_OUT, Logits, Trained
from edged_training.run import Model, Run
from edged_training.settings import Joint
from edged_training.trainer import Lesson, Trainer, predict


def train_joint(settings: Joint, dataset: Dataset, run: Run, devices: Devices) -> list[Trained]:
    preprocess = preprocess_of(settings)
    pixels = {split: spool(examples, preprocess, run.unfinished) for split, examples in dataset.splits.items()}
    labels, classes = np.array(dataset.classes("train")), len(dataset.labels)
    photo_weights = torch.ones(len(labels))
    trained = []
    for number in range(1, settings.networks + 1):
        name = f"{settings.arch}-x{settings.width:g}-{number}"
        trainer = new_trainer(settings, number, pixels["train"], labels, photo_weights, classes, devices)
        network = trainer.network
        trainer.train(name, run.unfinished / f"{name}.safetensors")
        if devices.leads:
            checkpoints.save(run.weights(name), network)

        exit_weights = equations.exit_weights(len(network.stages), settings.k, settings.mu)
        output = equations.joint_output(
            list(predict(network, pixels["train"], classes, devices).softmax(2)), exit_weights
        )
        right = output.argmax(1) == torch.from_numpy(labels)
        vote = equations.vote_weight(int(right.sum()), len(right), settings.epsilon)
        devices.say(f"{name}: right on {right.double().mean():.1%} of the training photos, vote weight {vote:.3f}")
        photo_weights = equations.reweigh(photo_weights, right, vote)
        photo_weights /= photo_weights.mean()  # Their scale would only change the learning rate.

        model = Model(
            name=name, arch=settings.arch, preprocess=preprocess, exit_weights=tuple(exit_weights), vote_weight=vote
        )
        logits: Logits = {(split, "full"): predict(network, pixels[split], classes, devices) for split in HELD_OUT}
        trained.append(Trained(model, network.size(), logits))
    return trained


def preprocess_of(settings: Joint) -> Preprocess:
    return Preprocess(size=(settings.size, settings.size), resize=(settings.size, settings.size))


def new_trainer(
    settings: Joint,
    number: int,
    pixels: Pixels,
    labels: NDArray[np.int64],
    photo_weights: torch.Tensor,
    classes: int,
    devices: Devices,
) -> Trainer:
    seed = settings.seed * 100 + number
    torch.manual_seed(seed)
    network = architectures.build(settings, classes)
    network.mean, network.std = channel_statistics(pixels)
    devices.place(network)
    heads = len(network.stages)
    loss_weights = equations.loss_weights(heads, settings.k)
    if settings.heads == "exits":  # An exit that is to answer alone must be trained as seriously as the last.
        loss_weights = [2 / (heads + 1)] * heads
    lesson = Lesson(pixels, labels, photo_weights.numpy(), loss_weights, seed)
    return Trainer(network, new_optimizer(network), lesson, settings, devices)


def new_optimizer(network: MultiExit) -> torch.optim.Optimizer:
    return torch.optim.SGD(network.parameters(), momentum=0.9, nesterov=True, weight_decay=5e-4, fused=True)
