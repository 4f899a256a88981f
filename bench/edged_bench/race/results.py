"""What the race measured, as tables and a plot."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from edged.errors import InvalidInputError
from edged_bench import markdown
from edged_bench.figures import new_figure
from edged_bench.race.rows import ENTRANTS, HEATS, ROWS, TARGETS

_COMPARISONS = ("Work", "Against", "Speed", "Accuracy", "p99 ms", "Target", "Met")
_DETAILS = (
    "Row",
    "Models",
    "Callers",
    "Runs",
    "Photos a second",
    "Accuracy",
    "p50 ms",
    "p99 ms",
    "CPU ms",
    "Callers' ms",
)


class Run(BaseModel):
    row: str
    models: str
    concurrency: int
    photos: int  # How many the accuracy covers.
    accuracy: float
    throughput: float
    p50_ms: float
    p99_ms: float
    cpu_ms: float  # For each photo: the entrant and its callers together.
    callers_ms: float | None  # The callers' part of that.

    @property
    def entrant(self) -> str:
        return ENTRANTS[self.row.split("/")[1]]


class Results(BaseModel):
    format: Literal[1] = 1
    runs: list[Run] = []

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except ValidationError:
            raise InvalidInputError(f"{path} is damaged, or from a newer edged: choose another --out") from None

    def markdown(self) -> str:
        return f"{markdown.table(_COMPARISONS, self._comparisons())}\n\n{markdown.table(_DETAILS, self._details())}\n"

    def plot(self, path: Path) -> None:
        """Each point is a median, and its bars span the runs."""
        figure = new_figure(10, 4.5)
        for axes, heat in zip(figure.subplots(1, 2), ("sports", "imagenet"), strict=True):
            entrants = [runs for row in ROWS if row.startswith(f"{heat}/") and (runs := self._fastest([row]))]
            for runs in entrants:
                speeds, scores = [run.throughput for run in runs], [100 * run.accuracy for run in runs]
                marker = "o" if "/edged" in runs[0].row else "s"
                axes.errorbar(
                    median(speeds), median(scores), _reach(scores), _reach(speeds), marker, label=runs[0].entrant
                )
            axes.set(title=HEATS[heat], xlabel="Photos a second", ylabel="Top-1 accuracy (%)")
            axes.margins(0.1, 0.3)
            axes.set_xlim(left=0)
            if entrants:
                axes.legend(fontsize="x-small", loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2)
        figure.savefig(path)

    def _comparisons(self) -> Iterator[Sequence[object]]:
        for heat, rivals, ratio, also, name in TARGETS:
            ours, theirs = self._fastest([f"{heat}/{name}"]), self._fastest([f"{heat}/{rival}" for rival in rivals])
            if not ours or not theirs:
                continue
            speedup = _median(ours, "throughput") / _median(theirs, "throughput")
            ratios = [mine.throughput / other.throughput for mine in ours for other in theirs]
            our_score, their_score = _median(ours, "accuracy"), _median(theirs, "accuracy")
            alike = self._by_concurrency(ours[0].row).get(theirs[0].concurrency)  # Latency is compared at equal load.
            our_p99_ms, their_p99_ms = _median(alike or ours, "p99_ms"), _median(theirs, "p99_ms")
            holds = {
                None: True,
                "within a point": round(their_score - our_score, 9) <= 0.01,
                "a lower p99": our_p99_ms < their_p99_ms,
            }
            yield (
                HEATS[heat] + ("" if name == "edged" else f", {ENTRANTS[name]}"),
                theirs[0].entrant + (f", the fastest of {len(rivals)} peers" if self._ran_all(heat, rivals) else ""),
                f"{speedup:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
                f"{our_score:.1%} against {their_score:.1%}",
                f"{our_p99_ms:.0f} against {their_p99_ms:.0f}" if alike else "",
                "" if ratio is None else ", ".join(filter(None, [f"{ratio:g}x", also])),
                "" if ratio is None else "yes" if speedup >= ratio and holds[also] else "no",
            )

    def _details(self) -> Iterator[Sequence[object]]:
        for row in ROWS:
            for concurrency, runs in self._by_concurrency(row).items():
                speeds, served = [run.throughput for run in runs], runs[0].callers_ms is not None
                yield (
                    *(row, runs[0].models, concurrency if served else "", len(runs)),
                    f"{median(speeds):.1f} ({min(speeds):.1f} to {max(speeds):.1f})",
                    f"{_median(runs, 'accuracy'):.1%} of {runs[0].photos:,}",
                    *(f"{_median(runs, name):.1f}" for name in ("p50_ms", "p99_ms", "cpu_ms")),
                    f"{_median(runs, 'callers_ms'):.2f}" if served else "",
                )

    def _ran_all(self, heat: str, rivals: Sequence[str]) -> bool:
        return len(rivals) > 1 and all(self._by_concurrency(f"{heat}/{rival}") for rival in rivals)

    def _by_concurrency(self, row: str) -> dict[int, list[Run]]:
        runs = [run for run in self.runs if run.row == row]
        return {level: [r for r in runs if r.concurrency == level] for level in sorted({r.concurrency for r in runs})}

    def _fastest(self, rows: Sequence[str]) -> list[Run]:
        """The runs of the fastest of these rows, at the concurrency that suits it best."""
        groups = [runs for row in rows for runs in self._by_concurrency(row).values()]
        return max(groups, key=lambda runs: _median(runs, "throughput"), default=[])


def _median(runs: Sequence[Run], name: str) -> float:
    return float(median(getattr(run, name) for run in runs))


def _reach(values: Sequence[float]) -> list[list[float]]:
    return [[median(values) - min(values)], [max(values) - median(values)]]
