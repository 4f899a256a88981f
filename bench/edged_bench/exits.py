"""What stopping early saves and loses, counted from the stages that a daemon says it ran."""

import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.table import Table

from edged import Client
from edged.card import model_folders, read_card
from edged.console import out, progress
from edged.errors import InvalidInputError
from edged.models.network import Network
from edged_bench.launch import serving
from edged_bench.options import number
from edged_bench.samples import accuracy, read_samples

Step = tuple[str, int]  # A model and one of its stages.

_TIMED_RUNS = 50


def exits(
    pool: Annotated[Path, typer.Argument(help="The pool to serve.")],
    photos: Annotated[Path, typer.Argument(help="Class folders of photos that the models never learned from.")],
    effort: Annotated[float, number("As in `edged serve`.", 0.01, 1000)] = 1,
    max_photos: Annotated[int, typer.Option(help="Use a random sample of a larger folder.", min=1)] = 10_000,
) -> None:
    """Send each photo once to a new daemon under `all`, then under `adaptive`, with no feedback."""
    costs_ms = {step: cost for folder in model_folders(pool) for step, cost in _costs_ms(folder).items()}
    if not costs_ms:
        raise InvalidInputError(f"{pool} holds no model: add one with edged-export")
    samples = read_samples(photos, read_card(model_folders(pool)[0]).labels, max_photos)
    samples = [sample for sample in samples if sample.label is not None]
    if not samples:
        raise InvalidInputError(f"accuracy needs labels, and no subfolder of {photos} is named for a class")

    policies = Table("policy", f"accuracy on {len(samples):,} photos", "ms a photo", "saved", box=None)
    for policy in ("all", "adaptive"):
        answers, runs = [], Counter[Step]()
        with serving(pool, "--policy", policy, "--effort", effort) as server, Client(server.address) as client:
            for sample in progress(samples, policy):
                answer = client.infer(sample.photo, top_k=1)
                answers.append((sample, answer.predictions[0].class_index))
                runs.update((step.model, step.stage) for step in client.explain(answer.ticket).steps)
        cost_ms = sum(costs_ms[step] * count for step, count in runs.items()) / len(samples)
        saved = 1 - cost_ms / sum(costs_ms.values())
        policies.add_row(policy, f"{accuracy(answers):.2%}", f"{cost_ms:.2f}", f"{saved:.1%}")

    stages = Table("model", "stage", "ms", "ran under adaptive", box=None)
    for (model, stage), cost_ms in costs_ms.items():
        stages.add_row(model, str(stage), f"{cost_ms:.2f}", f"{runs[model, stage] / len(samples):.1%}")
    out.print(policies, "", stages)


def _costs_ms(folder: Path) -> dict[Step, float]:
    """Each stage's median CPU time for one photo on one core."""
    card = read_card(folder)
    network, (width, height) = Network.open(folder, card), card.preprocess.size
    pixels = np.random.default_rng(0).integers(0, 256, (card.batch or 1, height, width, 3), np.uint8)
    seconds = np.empty((_TIMED_RUNS, len(card.stages)))
    for run, stage in np.ndindex(seconds.shape):
        if stage == 0:
            batch = pixels
        started = time.thread_time()
        _, batch = network.run(stage, batch)
        seconds[run, stage] = time.thread_time() - started
    return {(folder.name, stage): cost * 1000 for stage, cost in enumerate(np.median(seconds, 0).tolist())}
