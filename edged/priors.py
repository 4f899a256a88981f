"""Gives the policy its start from the validation outputs that a training run left in the cards."""

import time
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edged.bandit import Context, Counters, PolicySettings
from edged.bandit.counters import Tables
from edged.card import Card
from edged.errors import ModelError
from edged.lineup import Lineup

_FIELDS = ("logits", "labels", "width", "height", "brightness", "contrast", "photos")


def prior_tables(lineup: Lineup, settings: PolicySettings) -> Tables:
    """What those photos teach. It is worked out at each start and never saved, so a fleet counts it once."""
    counters = Counters(time.time)
    bandit = lineup.new_bandit(settings.model_copy(update={"frozen": False}), counters)
    for prior, outputs in _by_photos(lineup):
        sides = np.minimum(np.sqrt(prior["width"].astype(float) * prior["height"]), lineup.side)
        contexts = np.stack([sides, prior["brightness"], prior["contrast"]], axis=1).tolist()
        for photo, (context, label) in enumerate(zip(contexts, prior["labels"].tolist(), strict=True)):
            said = {step: np.exp(logits[photo], dtype=np.float32) for step, logits in outputs.items()}
            bandit.teach(Context(*context), said, label)
    return counters.snapshot()


def _by_photos(lineup: Lineup) -> Iterator[tuple[dict[str, Any], dict[int, Any]]]:
    """Each validation set, with every step's log-probabilities on it."""
    priors = {member.card.id: read_prior(member.folder, member.card) for member in lineup.members}
    sets, outputs = {}, defaultdict[str, dict[int, Any]](dict)
    for step, (member, stage) in enumerate(lineup.steps):
        if prior := priors[member.card.id]:
            photos = f"{prior['photos']} {len(prior['labels'])}"
            sets[photos], outputs[photos][step] = prior, prior["logits"][stage]
    return ((prior, outputs[photos]) for photos, prior in sets.items())


def read_prior(folder: Path, card: Card) -> dict[str, Any] | None:
    if card.prior is None:
        return None
    path = folder / card.prior.name
    try:
        card.prior.verify(path)
        with np.load(path) as file:
            prior = {field: file[field] for field in _FIELDS}
        if prior["logits"].shape != (len(card.stages), len(prior["labels"]), len(card.labels)):
            raise ValueError(f"its logits have shape {prior['logits'].shape}")
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ModelError(f"cannot read {path}: {error}") from None
    return prior
