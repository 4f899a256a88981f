"""The arguments of `edged-bench latency`."""

import json
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.live import Live
from rich.progress_bar import ProgressBar

from edged.cli.options import Connection, Json, connected
from edged.console import err, out
from edged.errors import InvalidInputError
from edged_bench.figures import check_plot_path
from edged_bench.latency import report
from edged_bench.latency.measure import Trial
from edged_bench.load import MAX_CALLS, MAX_IN_FLIGHT
from edged_bench.options import number, sweep
from edged_bench.samples import read_samples

_GATES = "Thresholds: exit with 1 if any level of the sweep breaks one"


@connected
def latency(
    connection: Connection,
    photos: Annotated[Path, typer.Argument(help="A photo or a folder. Subfolders named for classes give accuracy.")],
    concurrency: Annotated[
        str | None, typer.Option(help="Closed loop: callers at once, or a sweep such as 1,2,4.", show_default="4")
    ] = None,
    rate: Annotated[str | None, typer.Option(help="Poisson arrivals: requests a second, or a sweep.")] = None,
    seconds: Annotated[float, number("The time measured at each level.", 0.01, 86_400)] = 10,
    warmup_s: Annotated[float, number("Load before each level is measured.", 0, 3600)] = 2,
    timeout_s: Annotated[float, number("Each call's deadline.", 0.001, 3600)] = 30,
    feedback_rate: Annotated[float, number("The share of labels to send. The daemon learns from them.", 0, 1)] = 0,
    max_photos: Annotated[int, typer.Option(help="Use a random sample of a larger folder.", min=1)] = 5000,
    plot: Annotated[Path | None, typer.Option(help="Draw latency against throughput in this file.")] = None,
    as_json: Json = False,
    max_p99_ms: Annotated[float | None, number("The slowest p99 allowed.", 0, 3_600_000, _GATES)] = None,
    min_throughput: Annotated[float | None, number("In photos a second.", 0, MAX_CALLS, _GATES)] = None,
    min_accuracy: Annotated[float | None, number("From 0 to 1.", 0, 1, _GATES)] = None,
    max_error_rate: Annotated[float, number("The share of calls that may fail.", 0, 1, _GATES)] = 0,
) -> None:
    """Measure a running daemon's throughput, latency and accuracy on real photos."""
    if concurrency and rate:
        raise InvalidInputError("give --concurrency for a closed loop or --rate for Poisson arrivals, not both")
    rates = sweep("--rate", rate, float, MAX_CALLS / (seconds + warmup_s)) if rate else []
    callers = [] if rate else sweep("--concurrency", concurrency or "4", int, MAX_IN_FLIGHT)
    if plot:
        check_plot_path(plot)
    with connection.client() as client:
        samples = read_samples(photos, client.describe().labels, max_photos)
    if (feedback_rate or min_accuracy is not None) and all(sample.label is None for sample in samples):
        raise InvalidInputError(
            f"--feedback-rate and --min-accuracy need labels, and no subfolder of {photos} is named for a class"
        )

    trial = Trial(connection, samples, seconds, warmup_s, timeout_s, feedback_rate)
    with _clock_bar((seconds + warmup_s) * len(rates or callers)):
        points = [trial.measure(rate=each) for each in rates] + [trial.measure(concurrency=each) for each in callers]

    thresholds = report.Thresholds(max_p99_ms, min_throughput, min_accuracy, max_error_rate)
    breaches = [breach for point in points for breach in thresholds.breaches(point)]
    if as_json:
        print(json.dumps({"photos": len(samples), "points": [asdict(point) for point in points], "failed": breaches}))
    else:
        out.print(*report.tables(points))
    if plot:
        report.plot(points, plot)
    for breach in breaches:
        err.print(f"failed: {breach}")
    raise typer.Exit(1 if breaches else 0)


def _clock_bar(total_s: float) -> Live:
    """Redrawn seldom, because drawing takes CPU from the run."""
    start_s = time.monotonic()

    def bar() -> ProgressBar | str:
        return ProgressBar(total_s, time.monotonic() - start_s, width=60) if err.is_terminal else ""

    return Live(console=err, get_renderable=bar, refresh_per_second=2, transient=True)
