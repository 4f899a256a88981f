"""Pretrained backbones on the user's classes. Heads are fitted first, and the whole network after them if asked."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from edged.console import progress
from edged_training import backbones, checkpoints, equations, extraction, probing
from edged_training.dataset import Dataset, Split
from edged_training.devices import Devices
from edged_training.network import MultiExit
from edged_training.pixels import CHUNK_PHOTOS, load, spool
from edged_training.results import HELD_OUT, Logits, Trained
from edged_training.run import Model, Run
from edged_training.settings import Finetune, Resolution
from edged_training.trainer import Lesson, Trainer

_SMALL_PARAMETERS = 6_000_000  # Such a backbone answers most photos, and is cheap enough to see each one mirrored too.
_INT8_PHOTOS = 300  # With fewer, converting a large backbone takes longer than it saves.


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
        for resolution in settings.resolutions:
            name = f"{self.arch}-{resolution}".removesuffix("-full")
            network = copy.deepcopy(self._backbone)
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
                parameter.mul_(sharpness)

    def _labels(self, split: Split) -> Tensor:
        return self.devices.send(np.array(self.dataset.classes(split), np.int64))

    @torch.no_grad()
    def _logits(self, network: MultiExit, weights: str, split: Split, resolution: Resolution) -> Tensor:
        exits = zip(backbones.probes(network), self._features(network, weights, split, resolution), strict=True)
        return torch.stack([probe.linear(probe.squash(features)) for probe, features in exits]).cpu()

    def _features(
        self, network: MultiExit, weights: str, split: Split, resolution: Resolution, mirrored: bool = False
    ) -> Sequence[Tensor]:
        """Each exit's pooled features. They are kept in chunks, which processes share out and a resumed run finds."""
        examples, devices = self.dataset.splits[split], self.devices
        stem = f"{weights}-{split}-{resolution}{'-mirrored' * mirrored}"
        chunks = {at: self.run.unfinished / f"{stem}-{at}.safetensors" for at in range(0, len(examples), CHUNK_PHOTOS)}
        mine = [at for at in list(chunks)[devices.rank :: devices.count] if not chunks[at].exists()]
        for at in progress(mine, f"{self.arch}: {split} photos") if devices.leads else mine:
            extract = self._pretrained if weights == self.arch else extraction.exact(network, devices)
            pixels = load(examples[at : at + CHUNK_PHOTOS], backbones.preprocess_of(self.arch), resolution)
            checkpoints.write_tensors(chunks[at], {"features": extract(pixels[:, :, ::-1] if mirrored else pixels)})
        devices.wait()
        widths = [probe.linear.in_features for probe in backbones.probes(network)]
        stored = [checkpoints.read_tensors(path)["features"] for path in chunks.values()]
        return torch.cat([torch.empty(0, sum(widths)), *stored]).to(devices.device).split_with_sizes(widths, 1)

    @cached_property
    def _backbone(self) -> MultiExit:
        classes = len(self.dataset.labels)
        return self.devices.place(backbones.build(self.arch, classes, exits=self.settings.exits, pretrained=True))

    @cached_property
    def _pretrained(self) -> extraction.Extractor:
        network, devices, photos = self._backbone, self.devices, self.dataset.splits["train"]
        if devices.device.type == "cpu" and network.size() >= _SMALL_PARAMETERS and len(photos) >= _INT8_PHOTOS:
            preprocess = backbones.preprocess_of(self.arch)
            sample = load(photos[: extraction.SAMPLE_PHOTOS], preprocess)
            devices.say(f"{self.arch}: converting to int8, to read the photos sooner")
            if extract := extraction.in_int8(network, preprocess, sample, devices):
                return extract
            devices.say(f"{self.arch}: int8 does not suit it, so it stays as it is")
        return extraction.exact(network, devices)
