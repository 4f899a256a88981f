"""`edged check`: everything that is wrong with a pool, and whether its models still give their exported answers."""

import tempfile
import zipfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edged.card import Card, model_folders, read_card
from edged.errors import InvalidInputError, ModelError
from edged.models.batching import Seat
from edged.models.cache import GraphCache
from edged.models.model import Model, Runtime, load_model
from edged.models.residency import Residency
from edged.priors import read_prior

# The most probability that may move between classes. Rounding differs a little between CPUs; saturation a lot.
_MAX_DRIFT = {"fp32": 0.01, "int8": 0.1}


class Finding(NamedTuple):
    name: str
    summary: str
    problems: list[str]


def check_pool(pool: Path) -> list[Finding]:
    folders = model_folders(pool)
    if not folders:
        raise InvalidInputError(f"{pool} holds no model: add one with `edged-export SOURCE --out POOL`")
    findings, cards = {}, {}
    for folder in folders:
        try:
            cards[folder.name] = read_card(folder)
            findings[folder.name] = _check_model(folder, cards[folder.name])
        except ModelError as error:
            findings[folder.name] = Finding(folder.name, "unreadable", [str(error)])
    usual = Counter(card.labels for card in cards.values()).most_common(1)
    first_with_id: dict[str, str] = {}
    for name, card in cards.items():
        if card.labels != usual[0][0]:
            findings[name].problems.append("its labels differ from the other models', or are in another order")
        if (twin := first_with_id.setdefault(card.id, name)) != name:
            findings[name].problems.append(f"it is the same model as {twin}")
    return list(findings.values())


def _check_model(folder: Path, card: Card) -> Finding:
    summary, problems = f"{card.precision}, {len(card.labels):,} classes, {len(card.stages)} stage(s)", []
    for file in card.files():
        try:
            file.verify(folder / file.name)
        except (ModelError, OSError) as error:
            problems.append(str(error))
    if problems:
        return Finding(folder.name, summary, problems)
    try:
        read_prior(folder, card)
        with tempfile.TemporaryDirectory() as cache:
            model = load_model(folder, card, Runtime(GraphCache(Path(cache), cuda=False), Residency()))
        summary += f", {sum(model.costs_ms):.1f} ms, {model.size_bytes / 1e6:,.1f} MB"
        if card.probe:
            drift = _drift(model, folder / card.probe.name)
            summary += f", {drift:.1%} from its exported answers"
            if not drift <= _MAX_DRIFT[card.precision]:
                raise ModelError("this CPU does not give the exported answers: export it here, or without --int8")
    except ModelError as error:
        problems.append(str(error))
    return Finding(folder.name, summary, problems)


def _drift(model: Model, probe: Path) -> float:
    """The share of probability that has moved since export, at the worst exit, as a mean over the probe's inputs."""
    try:
        with np.load(probe) as file:
            seats, exported = [Seat(pixels) for pixels in file["pixels"]], file["probabilities"]
        found = np.array([[model.run(seat, stage) for seat in seats] for stage in range(len(model.runs))])
        return float(np.abs(found - exported).sum(axis=2).mean(axis=1).max() / 2)
    except (ValueError, KeyError, zipfile.BadZipFile) as error:
        raise ModelError(f"cannot read {probe.name}: {error}") from None
