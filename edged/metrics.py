"""Prometheus metrics, and the recent means that `edged status` shows."""

from collections import deque
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edged.engine import Answer
from edged.v1.edged_pb2 import StatusResponse

_PHASES = ("queue", "decode", "models", "policy", "total")
_BUCKETS_S = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)
_RECENT = 1000


class Metrics:
    """The event loop's thread writes it."""

    def __init__(self, published: bool) -> None:
        self._published = published
        self.registry = CollectorRegistry()
        self.answers = 0
        self._recent: deque[tuple[float, int]] = deque(maxlen=_RECENT)
        phases = Histogram(
            "edged_infer_seconds", "Time by phase", ["phase"], buckets=_BUCKETS_S, registry=self.registry
        )
        self._phases = [phases.labels(phase) for phase in _PHASES]
        self._refusals = Counter(
            "edged_refusals", "Calls that failed, by status code", ["code"], registry=self.registry
        )
        ProcessCollector(registry=self.registry)

    def answered(self, answer: Answer, queue_ms: float) -> None:
        self.answers += 1
        self._recent.append((answer.models_ms, len(answer.models)))
        if not self._published:
            return
        times_ms = queue_ms, answer.decode_ms, answer.models_ms, answer.policy_ms
        for phase, time_ms in zip(self._phases, (*times_ms, sum(times_ms)), strict=True):
            phase.observe(time_ms / 1000)

    def refused(self, code: str) -> None:
        self._refusals.labels(code).inc()

    def recent_means(self) -> tuple[float, float]:
        """The models' time, and how many ran."""
        recent = self._recent.copy()
        count = len(recent) or 1
        return sum(cost_ms for cost_ms, _ in recent) / count, sum(models for _, models in recent) / count


class StatusCollector(Collector):
    """Publishes the status, so that the two can never disagree."""

    def __init__(self, status: Callable[[], StatusResponse]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        yield GaugeMetricFamily("edged_feedback", "Tickets with feedback, in the whole fleet", status.feedback_count)
        if status.HasField("feedback_accuracy"):
            yield GaugeMetricFamily("edged_feedback_accuracy", "The share answered right", status.feedback_accuracy)
        yield GaugeMetricFamily("edged_problems", "Problems that need an operator", len(status.problems))
        runs = CounterMetricFamily("edged_model_runs", "Photos run", labels=["model"])
        cost = GaugeMetricFamily("edged_model_cost_seconds", "Measured cost of a photo", labels=["model"])
        memory = GaugeMetricFamily("edged_model_memory_bytes", "Weights in memory", labels=["model"])
        benched = GaugeMetricFamily("edged_model_benched", "1 while its answers have gone bad", labels=["model"])
        for model in status.models:
            runs.add_metric([model.name], model.run_count)
            cost.add_metric([model.name], model.cost_ms / 1000)
            memory.add_metric([model.name], model.memory_bytes * model.loaded)
            benched.add_metric([model.name], model.benched)
        yield from (runs, cost, memory, benched)
