"""A sweep as a table, a plot and a verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich import box
from rich.table import Table

from edged_bench.figures import new_figure
from edged_bench.latency.measure import PHASES, Point


@dataclass(frozen=True)
class Thresholds:
    max_p99_ms: float | None
    min_throughput: float | None
    min_accuracy: float | None
    max_error_rate: float | None

    def breaches(self, point: Point) -> Iterator[str]:
        where = f"at {_level_name(point)} {point.level:g}"
        if point.p99_ms is None or point.mean_models is None:
            yield f"{where}, no photo was answered in the timed window (errors: {_codes(point.errors)})"
            return
        if self.max_p99_ms is not None and point.p99_ms > self.max_p99_ms:
            yield f"{where}, p99 is {point.p99_ms:.1f} ms, over {self.max_p99_ms:g}"
        if self.min_throughput is not None and point.throughput < self.min_throughput:
            yield f"{where}, throughput is {point.throughput:.1f} photos a second, under {self.min_throughput:g}"
        if self.min_accuracy is not None and (point.accuracy is None or point.accuracy < self.min_accuracy):
            yield f"{where}, accuracy is {_shown(point.accuracy, '.4f')}, and must be at least {self.min_accuracy:g}"
        if self.max_error_rate is not None and point.error_rate > self.max_error_rate:
            yield f"{where}, the error rate is {point.error_rate:.4f}, over {self.max_error_rate:g}"


def tables(points: Sequence[Point]) -> Iterator[Table]:
    level = _level_name(points[0])
    speed = _table("Seen by the caller", level, "photos/s", "p50 ms", "p95 ms", "p99 ms", "accuracy", "errors")
    phases = _table(
        "Mean ms per photo", level, *(name.removesuffix("_ms") for name in PHASES), "client CPU", "models run"
    )
    feedback = _table("Feedback", level, "labels sent", "errors")
    for point in points:
        name = f"{point.level:g}"
        figures = [_shown(value, ".1f") for value in (point.throughput, point.p50_ms, point.p95_ms, point.p99_ms)]
        speed.add_row(name, *figures, _shown(point.accuracy, ".1%"), _codes(point.errors))
        costs = [*map(point.server_ms.get, PHASES), point.client_cpu_ms, point.mean_models]
        phases.add_row(name, *(_shown(value, ".2f") for value in costs))
        if point.feedback_count or point.feedback_errors:
            feedback.add_row(name, str(point.feedback_count), _codes(point.feedback_errors))
    return (table for table in (speed, phases, feedback) if table.rows)


def plot(points: Sequence[Point], path: Path) -> None:
    figure = new_figure(7, 4.5)
    axes = figure.subplots()
    answered = [point for point in points if point.p99_ms is not None]
    for name in ("p50", "p95", "p99"):
        axes.plot([p.throughput for p in answered], [getattr(p, f"{name}_ms") for p in answered], "o-", label=name)
    for point in answered:
        axes.annotate(f"{point.level:g}", (point.throughput, point.p99_ms or 0), (0, 6), textcoords="offset points")
    axes.set(xlabel="Photos a second", ylabel="Latency (ms)", title=f"Each point is one {_level_name(points[0])}")
    axes.set_ylim(bottom=0)
    axes.legend()
    figure.savefig(path)


def _table(title: str, *columns: str) -> Table:
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column in columns:
        table.add_column(column, justify="right", overflow="fold")
    return table


def _level_name(point: Point) -> str:
    return "rate" if point.rate else "concurrency"


def _shown(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)


def _codes(errors: dict[str, int]) -> str:
    return ", ".join(f"{count} {code}" for code, count in sorted(errors.items())) or "0"
