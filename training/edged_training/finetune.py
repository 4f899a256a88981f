"""Pretrained backbones on the user's classes. Heads are fitted first, and the whole network after them if asked."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from edged.console import progress
from edged_training import backbones, checkpoints, equations, probing
from edged_training.dataset import Dataset, Split
from edged_training.devices import Devices
from edged_training.network import MultiExit
from edged_training.pixels import CHUNK_PHOTOS, Pixels, load, spool
from edged_training.results import HELD_OUT, Logits, Trained
from edged_training.run import Model, Run
from edged_training.settings import Finetune, Resolution
from edged_training.trainer import Lesson, Trainer, batches

_SMALL_PARAMETERS = 6_000_000  # Such a backbone answers most photos, and is cheap enough to see each one mirrored too.


def finetune(settings: Finetune, dataset: Dataset, run: Run, devices: Devices) -> list[Trained]:
    return [one for arch in settings.backbones for one in _Tuning(arch, settings, dataset, run, devices).models()]


@dataclass(frozen=True)
class _Tuning:
    """The work on one backbone."""

    arch: str
    settings: Finetune
    dataset: Dataset
    run: Run
    devices: Devices

    def models(self) -> Iterator[Trained]:
        """One model for each resolution, each scored at all of them."""
        settings = self.settings
        backbone = backbones.build(self.arch, len(self.dataset.labels), exits=settings.exits, pretrained=True)
        for resolution in settings.resolutions:
            name = f"{self.arch}-{resolution}".removesuffix("-full")
            network = self.devices.place(copy.deepcopy(backbone))
            self._fit_heads(network, resolution)
            weights = self.arch  # Models with the same weights below their heads share their features.
            if settings.whole:
                weights = f"{name}-tuned"
                self._train_whole(network, name, resolution)
                self._calibrate(network, weights, resolution)
            if self.devices.leads:
                checkpoints.save(self.run.weights(name), network)
            logits: Logits = {
                (split, shown): self._logits(network, weights, split, shown)
                for split in HELD_OUT
                for shown in settings.resolutions
            }
            exit_weights = tuple(equations.exit_weights(len(network.stages)))
            preprocess = backbones.preprocess_of(self.arch)
            model = Model(name=name, arch=self.arch, preprocess=preprocess, exit_weights=exit_weights)
            yield Trained(model, network.size(), logits)

    def _fit_heads(self, network: MultiExit, resolution: Resolution) -> None:
        mirrors = [False, True] if self.settings.flip and network.size() < _SMALL_PARAMETERS else [False]
        views = [self._features(network, self.arch, "train", resolution, mirrored) for mirrored in mirrors]
        held = self._features(network, self.arch, "validation", resolution)
        labels = self._labels("train").repeat(len(views))
        for index, probe in enumerate(backbones.probes(network)):
            probing.fit(
                probe, torch.cat([view[index] for view in views]), labels, held[index], self._labels("validation")
            )

    def _train_whole(self, network: MultiExit, name: str, resolution: Resolution) -> None:
        pixels = spool(
            self.dataset.splits["train"], backbones.preprocess_of(self.arch), self.run.unfinished, resolution
        )
        labels, loss_weights = np.array(self.dataset.classes("train")), equations.loss_weights(len(network.stages))
        lesson = Lesson(pixels, labels, np.ones(len(labels), np.float32), loss_weights, self.settings.seed)
        optimizer = torch.optim.AdamW(network.parameters(), fused=True)
        trainer = Trainer(network, optimizer, lesson, self.settings, self.devices)
        trainer.train(name, self.run.unfinished / f"{name}.safetensors")

    @torch.no_grad()
    def _calibrate(self, network: MultiExit, weights: str, resolution: Resolution) -> None:
        exits = self._logits(network, weights, "validation", resolution)
        for probe, logits in zip(backbones.probes(network), exits, strict=True):
            sharpness, _ = probing.calibrate(logits, self._labels("validation").cpu())
            for parameter in probe.linear.parameters():
                parameter *= sharpness

    def _labels(self, split: Split) -> Tensor:
        return self.devices.send(np.array(self.dataset.classes(split), np.int64))

    @torch.no_grad()
    def _logits(self, network: MultiExit, weights: str, split: Split, resolution: Resolution) -> Tensor:
        exits = zip(backbones.probes(network), self._features(network, weights, split, resolution), strict=True)
        return torch.stack([probe.linear(probe.squash(features)) for probe, features in exits]).cpu()

    def _features(
        self, network: MultiExit, weights: str, split: Split, resolution: Resolution, mirrored: bool = False
    ) -> list[Tensor]:
        """Each exit's pooled features. They are kept in chunks, which processes share out and a resumed run finds."""
        examples, devices = self.dataset.splits[split], self.devices
        stem = f"{weights}-{split}-{resolution}{'-mirrored' * mirrored}"
        chunks = {at: self.run.unfinished / f"{stem}-{at}.safetensors" for at in range(0, len(examples), CHUNK_PHOTOS)}
        mine = [at for at in list(chunks)[devices.rank :: devices.count] if not chunks[at].exists()]
        for at in progress(mine, f"{self.arch}: {split} photos") if devices.leads else mine:
            pixels = load(examples[at : at + CHUNK_PHOTOS], backbones.preprocess_of(self.arch), resolution)
            pooled = _pooled(network, pixels[:, :, ::-1] if mirrored else pixels, devices)
            checkpoints.write_tensors(chunks[at], {str(index): features for index, features in enumerate(pooled)})
        devices.wait()
        stored = [checkpoints.read_tensors(path) for path in chunks.values()]
        return [
            torch.cat([torch.empty(0, probe.linear.in_features), *(chunk[str(index)] for chunk in stored)]).to(
                devices.device
            )
            for index, probe in enumerate(backbones.probes(network))
        ]


@torch.no_grad()
def _pooled(network: MultiExit, pixels: Pixels, devices: Devices) -> list[Tensor]:
    network.eval()
    exits: list[list[Tensor]] = [[] for _ in network.stages]
    with devices.autocast():
        for batch in batches(pixels, devices):
            features = network.normalise(devices.send(batch))
            for stage, probe, pooled in zip(network.stages, backbones.probes(network), exits, strict=True):
                features = stage.body(features)
                pooled.append(probe.pool(features).float())
    return [torch.cat(pooled) for pooled in exits]
