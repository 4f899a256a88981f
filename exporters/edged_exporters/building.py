"""Makes one model's folder from its draft: graphs at each precision that passes, a probe, a prior and the card."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto
from pydantic import ValidationError

from edged.card import CARD_FILE, Card, File, Stage, describe
from edged.errors import InvalidInputError, ModelError
from edged.models.machine import use_cuda
from edged.models.network import Network
from edged_exporters.checks import MIN_CONFIDENT_PHOTOS, Verdict, check_batching, check_parity, gate
from edged_exporters.draft import Draft, Feed
from edged_exporters.fp16 import halve
from edged_exporters.framing import frame
from edged_exporters.int8 import quantise
from edged_exporters.labels import align
from edged_exporters.pictures import Sample, patterns, sample
from edged_exporters.source import Prior

_Trial = tuple[Network, Verdict]


@dataclass(frozen=True)
class Exported:
    name: str
    card: Card
    parity_error: float  # The fp32 graphs' largest difference from the original, in a log-probability.
    int8: Verdict | None
    fp16: Verdict | None


def build(draft: Draft, labels: Sequence[str], folder: Path, int8: Path | None, fp16: Path | None) -> Exported:
    """`labels` are the pool's. `folder` is left with the graphs that failed too: the card names what to publish."""
    builder = _Builder(draft, labels, folder)
    samples = {photos: sample(photos, draft.preprocess) for photos in {int8, fp16} if photos}
    pictures = patterns(draft.preprocess)
    fp32 = builder.open(builder.write(draft.bodies, draft.feed, "fp32"))
    error = check_parity(fp32, pictures, draft.reference(pictures)[..., builder.order])

    cpu, int8_verdict = builder.attempt(builder.int8, fp32, samples[int8]) if int8 else (fp32, None)
    gpu, fp16_verdict = builder.attempt(builder.fp16, fp32, samples[fp16]) if fp16 else (cpu, None)
    stages = [
        stage.model_copy(update={"cuda_graph": None if gpu is cpu else graph})
        for stage, graph in zip(cpu.card.stages, gpu.card.graphs(), strict=True)
    ]
    card = cpu.card.model_copy(
        update={
            "stages": tuple(stages),
            "precision": "fp32" if cpu is fp32 else "int8",
            "cuda_precision": "fp16" if fp16_verdict and fp16_verdict.kept else "fp32",
            "probe": builder.save("probe", pixels=pictures, probabilities=cpu.predict(pictures)),
            "prior": builder.save_prior(draft.prior) if draft.prior else None,
        }
    )
    (folder / CARD_FILE).write_text(card.model_dump_json(indent=1) + "\n", encoding="utf-8")
    return Exported(draft.name, card, error, int8_verdict, fp16_verdict)


class _Builder:
    def __init__(self, draft: Draft, labels: Sequence[str], folder: Path) -> None:
        self.draft, self.labels, self.folder = draft, labels, folder
        self.order = align(draft.name, draft.labels, labels)

    def attempt(self, lower: Callable[[Network, Sample], _Trial], fp32: Network, photos: Sample) -> _Trial:
        """The lower precision if it passes. No fault in it fails the export, since fp32 can serve."""
        if len(photos.held_out) < MIN_CONFIDENT_PHOTOS:
            count = len(photos.calibration) + len(photos.held_out)
            return fp32, Verdict(False, f"{count} different photos are too few to judge it: give 100")
        try:
            candidate, verdict = lower(fp32, photos)
        except ModelError as error:
            return fp32, Verdict(False, str(error))
        return candidate if verdict.kept else fp32, verdict

    def int8(self, fp32: Network, photos: Sample) -> _Trial:
        candidate = self.open(self.write(*quantise(self.draft, photos.calibration), "int8"))
        check_batching(candidate, photos.held_out[:4])
        return candidate, gate(fp32, candidate, photos.held_out)

    def fp16(self, fp32: Network, photos: Sample) -> _Trial:
        cuda = use_cuda("auto")
        baseline = Network.open(self.folder, fp32.card, cuda=True) if cuda else fp32
        candidate = self.open(self.write(halve(self.draft, photos.calibration), self.draft.feed, "fp16"), cuda)
        return candidate, gate(baseline, candidate, photos.held_out, cuda=cuda, timed=cuda)

    def write(self, bodies: Sequence[ModelProto], feed: Feed, precision: str) -> list[File]:
        graphs = (frame(self.draft, body, None if at else feed, self.order) for at, body in enumerate(bodies))
        return [self._file(f"stage{at}-{precision}", "onnx", g.SerializeToString()) for at, g in enumerate(graphs)]

    def open(self, graphs: Sequence[File], cuda: bool = False) -> Network:
        draft = self.draft
        weights = [1.0] * len(graphs) if draft.exit_weights is None else draft.exit_weights
        if len(weights) != len(graphs):
            raise InvalidInputError(f"{draft.name} has {len(graphs)} stages but {len(weights)} exit weights")
        try:
            card = Card(
                source=draft.origin,
                labels=tuple(self.labels),
                preprocess=draft.preprocess,
                stages=tuple(Stage(graph=g, exit_weight=w) for g, w in zip(graphs, weights, strict=True)),
                vote_weight=draft.vote_weight,
                batch=draft.batch,
            )
        except ValidationError as error:
            raise InvalidInputError(f"{draft.name} does not fit a card: {describe(error)}") from None
        return Network.open(self.folder, card, cuda=cuda)

    def save_prior(self, prior: Prior) -> File:
        shape = (len(self.draft.bodies), len(prior.labels), len(self.order))
        if prior.logits.shape != shape:
            raise InvalidInputError(f"the prior's logits must be shaped {shape}, but are {prior.logits.shape}")
        logits, labels = prior.logits[..., self.order].astype(np.float16), np.argsort(self.order)[prior.labels]
        return self.save("prior", **vars(replace(prior, logits=logits, labels=labels)))

    def save(self, stem: str, **arrays: Any) -> File:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **arrays)
        return self._file(stem, "npz", buffer.getvalue())

    def _file(self, stem: str, suffix: str, content: bytes) -> File:
        digest = sha256(content).hexdigest()
        file = File(name=f"{stem}.{digest[:12]}.{suffix}", sha256=digest)
        (self.folder / file.name).write_bytes(content)
        return file
