"""What stopping early saves and loses, by a daemon's own clock and by the stages that it says it ran."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Annotated

import numpy as np
import typer
from rich.table import Table

from edged import Client
from edged.card import model_folders, read_card
from edged.console import out, printable, progress
from edged.errors import InvalidInputError
from edged.models.network import Network
from edged.v1.edged_pb2 import InferResponse
from edged_bench.launch import serving
from edged_bench.options import number
from edged_bench.samples import Sample, accuracy, read_samples

Step = tuple[str, int]  # A model and one of its stages.

_TIMED_RUNS = 50
_TURN_PHOTOS = 100  # The daemons take turns, so that a slow spell of the machine falls on both.


def exits(
    pool: Annotated[Path, typer.Argument(help="The pool to serve.")],
    photos: Annotated[Path, typer.Argument(help="Class folders of photos that the models never learned from.")],
    effort: Annotated[float, number("As in `edged serve`.", 0.01, 1000)] = 1,
    max_photos: Annotated[int, typer.Option(help="Use a random sample of a larger folder.", min=1)] = 10_000,
) -> None:
    """Send each photo once to a new daemon under `all` and to one under `adaptive`, with no feedback."""
    costs_ms = {step: cost for folder in model_folders(pool) for step, cost in _costs_ms(folder).items()}
    if not costs_ms:
        raise InvalidInputError(f"{pool} holds no model: add one with edged-export")
    samples = read_samples(photos, read_card(model_folders(pool)[0]).labels, max_photos)
    samples = [sample for sample in samples if sample.label is not None]
    if not samples:
        raise InvalidInputError(f"accuracy needs labels, and no subfolder of {photos} is named for a class")

    with _session(pool, "all", effort) as whole, _session(pool, "adaptive", effort) as early:
        for start in progress(range(0, len(samples), _TURN_PHOTOS), "Photos"):
            for session in (whole, early):
                session.send(samples[start : start + _TURN_PHOTOS])
        shares = {session: session.shares() for session in (whole, early)}

    graphs_ms = {session: sum(cost * ran[step] for step, cost in costs_ms.items()) for session, ran in shares.items()}
    policies = Table("policy", "accuracy", "daemon's ms", "saved", "graphs' ms", "saved", box=None)
    for session in (whole, early):
        policies.add_row(
            session.policy,
            f"{session.accuracy():.2%}",
            *_saving(session.models_ms(), whole.models_ms()),
            *_saving(graphs_ms[session], graphs_ms[whole]),
        )
    stages = Table("model", "stage", "ms", f"ran under adaptive, of {len(samples):,} photos", box=None)
    for (model, stage), cost_ms in costs_ms.items():
        stages.add_row(printable(model), str(stage), f"{cost_ms:.2f}", f"{shares[early][model, stage]:.1%}")
    out.print(policies, "", stages)


class _Session:
    """What one daemon answered."""

    def __init__(self, policy: str, client: Client) -> None:
        self.policy, self._client = policy, client
        self._answers: list[tuple[Sample, InferResponse]] = []

    def send(self, samples: Sequence[Sample]) -> None:
        self._answers += [(sample, self._client.infer(sample.photo, top_k=1)) for sample in samples]

    def accuracy(self) -> float | None:
        return accuracy([(sample, answer.predictions[0].class_index) for sample, answer in self._answers])

    def models_ms(self) -> float:
        return fmean(answer.timing.models_ms for _, answer in self._answers)

    def shares(self) -> dict[Step, float]:
        """Of the photos, those that each step ran on."""
        shares = defaultdict[Step, float](float)
        for _, answer in self._answers:
            for step in self._client.explain(answer.ticket).steps:
                shares[step.model, step.stage] += 1 / len(self._answers)
        return shares


@contextmanager
def _session(pool: Path, policy: str, effort: float) -> Iterator[_Session]:
    with serving(pool, "--policy", policy, "--effort", effort) as server, Client(server.address) as client:
        yield _Session(policy, client)


def _saving(cost_ms: float, whole_ms: float) -> tuple[str, str]:
    return f"{cost_ms:.2f}", f"{1 - cost_ms / whole_ms:.1%}"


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
