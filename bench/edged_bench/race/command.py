"""The arguments of `edged-bench race`, and the order of its runs."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from edged.console import err, printable
from edged.disk import write_atomically
from edged.errors import EdgedError
from edged.models.machine import usable_cores
from edged_bench.figures import check_plot_path
from edged_bench.load import MAX_IN_FLIGHT
from edged_bench.options import number, sweep
from edged_bench.race.heats import Entrant, Heat, Track
from edged_bench.race.results import Results
from edged_bench.race.rows import chosen_rows
from edged_bench.race.timing import time_entrant


def race(
    track: Annotated[Path, typer.Argument(help="Holds peers/, pools/ and photos/.", exists=True, file_okay=False)],
    out: Annotated[
        Path, typer.Option(help="Where race.md, race.json and race.png go. Rows not run again are kept.")
    ] = Path("race"),
    only: Annotated[
        list[str] | None, typer.Option(help="A heat, an entrant or a pattern, such as sports, edged or '9mp/t*'.")
    ] = None,
    runs: Annotated[int, typer.Option(help="Each starts the server afresh. 0 only prepares.", min=0, max=100)] = 3,
    seconds: Annotated[float, number("The shortest time measured in a run.", 0.01, 3600)] = 5,
    concurrency: Annotated[str | None, typer.Option(help="Callers to try, such as 2,4,8, for every server.")] = None,
    max_photos: Annotated[int, typer.Option(help="Use a random sample of each larger folder.", min=2)] = 5000,
) -> None:
    """Race edged against Triton, MLServer and mosec on this machine's cores. See docs/benchmarks.md."""
    rows, cores, failed = chosen_rows(only or ["*"]), usable_cores(), set()
    callers = sweep("--concurrency", concurrency, int, MAX_IN_FLIGHT) if concurrency else None
    out.mkdir(parents=True, exist_ok=True)
    check_plot_path(out / "race.png")
    results, replaced = Results.read(out / "race.json"), set()

    with tempfile.TemporaryDirectory(prefix="edged-race-") as scratch:
        for row, heat, entrant in _turns(Track(track.resolve(), Path(scratch), cores, max_photos), rows, runs):
            levels = (callers or [each * cores for each in heat.callers_per_core]) if entrant.served else [cores]
            if row in failed:
                continue
            try:
                timed = time_entrant(row, heat, entrant, levels, seconds)
            except EdgedError as error:
                failed.add(row)
                err.print(printable(f"{row} failed: {error}"))
                continue
            for run in timed:
                err.print(f"{row}, {run.concurrency} at once: {run.throughput:.1f} a second, {run.accuracy:.1%} right")
            results.runs = [run for run in results.runs if run.row != row or row in replaced] + timed
            replaced.add(row)
            write_atomically(out / "race.json", results.model_dump_json(indent=1).encode())

    if results.runs:
        (out / "race.md").write_text(results.markdown(), encoding="utf-8")
        results.plot(out / "race.png")
        print(printable(results.markdown()))
    if kept := sorted({run.row for run in results.runs} - replaced):
        err.print(printable(f"Kept from an earlier race: {', '.join(kept)}"))
    if failed:
        raise EdgedError(f"these rows did not finish: {', '.join(sorted(failed))}")


def _turns(track: Track, rows: list[str], runs: int) -> Iterator[tuple[str, Heat, Entrant]]:
    """All is prepared before anything is timed. Entrants then take turns, so a slow minute falls on all of them."""
    heats = []
    for name, group in itertools.groupby(rows, lambda row: row.split("/")[0]):
        err.print(f"Preparing {name}")
        heat = track.heat(name)
        heats.append([(row, heat, heat.entrants[row.split("/")[1]]()) for row in group])
    for turns in heats:
        yield from turns * runs
