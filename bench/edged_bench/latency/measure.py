"""Puts one level of load on a daemon, and reads the replies afterwards."""

import random
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean

from edged.cli.options import Connection
from edged.client import Client
from edged.codes import code_of
from edged.errors import EdgedError
from edged.v1 import edged_pb2 as pb
from edged_bench.callers import INFER, grpc_caller, infer_requests
from edged_bench.load import Load, Speed, Window
from edged_bench.samples import Sample, accuracy

PHASES = [field.name for field in pb.Timing.DESCRIPTOR.fields]


@dataclass(frozen=True)
class Point(Speed):
    concurrency: int | None  # One of these two is set.
    rate: float | None
    requests: int
    accuracy: float | None
    mean_models: float | None
    server_ms: dict[str, float]  # The mean of each phase.
    feedback_count: int
    feedback_errors: dict[str, int]
    client_cpu_ms: float  # What this process spent on each request.

    @property
    def level(self) -> float:
        return self.concurrency or self.rate or 0

    @property
    def error_rate(self) -> float:
        return (sum(self.errors.values()) + sum(self.feedback_errors.values())) / max(self.requests, 1)


class _Labeller:
    """Sends the true label for a share of the answers."""

    def __init__(self, client: Client, samples: Sequence[Sample], rate: float) -> None:
        self.failures: list[str | None] = []  # One entry for each label sent.
        self._client, self._samples, self._rate = client, samples, rate
        self._random = random.Random(0)

    def __call__(self, number: int, reply: bytes) -> None:
        label = self._samples[number % len(self._samples)].label
        if label is not None and self._random.random() < self._rate:
            try:
                self._client.feedback(pb.InferResponse.FromString(reply).ticket, class_index=label)
                self.failures.append(None)
            except EdgedError as error:
                self.failures.append(code_of(error).name)


@dataclass(frozen=True)
class Trial:
    connection: Connection
    samples: Sequence[Sample]
    seconds: float
    warmup_s: float
    timeout_s: float
    feedback_rate: float = 0

    def measure(self, *, concurrency: int | None = None, rate: float | None = None) -> Point:
        target, access = self.connection.target, self.connection.access
        requests = infer_requests([sample.photo for sample in self.samples])
        with (
            Client(target, access, self.timeout_s) as client,
            grpc_caller(target, INFER, requests, self.timeout_s, access) as send,
        ):
            labeller = _Labeller(client, self.samples, self.feedback_rate)
            load = Load(send, self.seconds, self.warmup_s, labeller if self.feedback_rate else None)
            cpu_s = time.process_time()
            window = load.poisson(rate, self.timeout_s) if rate else load.closed_loop(concurrency or 1)
            cpu_s = time.process_time() - cpu_s
        answers = self._answers(window)
        return Point(
            **asdict(window.speed()),
            concurrency=concurrency,
            rate=rate,
            requests=len(window.timed()),
            accuracy=accuracy((sample, answer.predictions[0].class_index) for sample, answer in answers),
            mean_models=fmean(len(answer.models) for _, answer in answers) if answers else None,
            server_ms={name: fmean(getattr(a.timing, name) for _, a in answers) for name in PHASES if answers},
            feedback_count=labeller.failures.count(None),
            feedback_errors=dict(Counter(filter(None, labeller.failures))),
            client_cpu_ms=1000 * cpu_s / max(len(window.calls), 1),
        )

    def _answers(self, window: Window[bytes]) -> list[tuple[Sample, pb.InferResponse]]:
        return [
            (self.samples[call.number % len(self.samples)], pb.InferResponse.FromString(call.reply))
            for call in window.timed()
            if call.reply is not None
        ]
