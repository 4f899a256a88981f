"""The models of a folder that `edged-train` wrote."""

import hashlib
from pathlib import Path

from edged.errors import InvalidInputError, ModelError
from edged_exporters.source import Prior, Source
from edged_training.checkpoints import read_tensors
from edged_training.run import Manifest, Model, Run

_SHARED = ("labels", "width", "height", "brightness", "contrast")


def sources(run: Path) -> list[Source]:
    folder = Run(run)
    manifest = folder.manifest()
    if not manifest.models:
        raise InvalidInputError(f"the run in {run} has not finished: repeat its edged-train command to resume it")
    return [_source(folder, manifest, model) for model in manifest.models]


def _source(run: Run, manifest: Manifest, model: Model) -> Source:
    network = run.network(manifest, model)
    return Source(
        name=model.name,
        origin=f"edged-train {manifest.settings.command} {model.arch}",
        labels=manifest.labels,
        preprocess=model.preprocess,
        stages=network.graphs(),
        mean=network.mean.tolist(),
        std=network.std.tolist(),
        exit_weights=model.exit_weights,
        vote_weight=model.vote_weight,
        prior=_prior(run, manifest, model) if run.validation.exists() else None,
    )


def _prior(run: Run, manifest: Manifest, model: Model) -> Prior:
    arrays = {name: tensor.numpy() for name, tensor in read_tensors(run.validation).items()}
    try:
        logits, shared = arrays[f"logits/{model.name}"], {name: arrays[name] for name in _SHARED}
    except KeyError as missing:
        raise ModelError(f"{run.validation} lacks {missing}: it is damaged, or from another run") from None
    # Runs on one folder saw the same photos, unless one of them shrank some.
    sizes = hashlib.sha256(shared["width"].tobytes()).hexdigest()[:8]
    return Prior(logits=logits, photos=f"{manifest.photos}-{sizes}", **shared)
