"""`edged-bench memory`: what holding fewer models saves, and what it costs."""

import io
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer
from PIL import Image

from edged import Client
from edged.card import model_folders
from edged.console import progress
from edged.state.folder import StateFolder
from edged_bench import markdown
from edged_bench.daemon.schemes import SCHEMES, measure, peak_mb
from edged_bench.launch import serving

_PHOTOS = 7


def memory(
    pool: Annotated[Path, typer.Argument(help="The folder of models.")],
    max_size: Annotated[int, typer.Option(min=0, help="Compare the loading schemes up to this B. 0 skips them.")] = 7,
) -> None:
    """Measure a budget of a third of the pool, a second start, and the first paper's loading schemes. Needs Linux."""
    sizes = range(1, min(max_size, len(model_folders(pool))) + 1)
    with tempfile.TemporaryDirectory(dir=pool.absolute().parent) as scratch:  # /tmp may be memory, and never cold.
        state = StateFolder(Path(scratch))
        print(markdown.table(("Residency", "Ready in", "Peak memory", "A photo", "Ratio"), _budget_rows(pool, state)))
        rows = {scheme: [scheme] for scheme in SCHEMES}
        for size in progress(sizes, "Loading schemes"):
            for scheme, row in rows.items():
                cost = measure(scheme, pool, size, state.cache)
                row.append(f"{cost.peak_mb:,.0f} MB, {cost.mean_ms:,.0f} ms")
    if sizes:
        print("\n" + markdown.table(("Scheme", *(f"B = {size}" for size in sizes)), list(rows.values())))


def _budget_rows(pool: Path, state: StateFolder) -> list[list[str]]:
    """Every photo runs every model, which is the worst case for a budget: each one is loaded each time."""
    photo = io.BytesIO()
    Image.radial_gradient("L").resize((500, 375)).save(photo, "JPEG")
    rows, means_ms = [], []

    def add(name: str, *flags: object, cold: bool = False) -> list[int]:
        started = time.perf_counter()
        with (
            serving(pool, "--policy", "all", "--device", "cpu", *flags, state=state.path) as server,
            Client(server.address) as client,
        ):
            ready_s, times_ms = time.perf_counter() - started, []
            for _ in range(_PHOTOS):
                if cold:
                    _drop_from_page_cache(state.cache)
                started = time.perf_counter()
                client.infer(photo.getvalue())
                times_ms.append((time.perf_counter() - started) * 1000)
            means_ms.append(statistics.median(times_ms))
            peak = f"{peak_mb(server.process.pid):,.0f} MB"
            rows.append(
                [name, f"{ready_s:.1f} s", peak, f"{means_ms[-1]:,.0f} ms", f"{means_ms[-1] / means_ms[0]:.2f}"]
            )
            return [model.memory_bytes for model in client.status().models]

    sizes = add("Resident, first start")
    add("Resident, second start")
    budget = max(sum(sizes) // 3, *sizes)
    add(f"{budget / 1e6:,.0f} of {sum(sizes) / 1e6:,.0f} MB, warm page cache", "--memory-budget", budget)
    add("The same, cold page cache", "--memory-budget", budget, cold=True)
    return rows


def _drop_from_page_cache(folder: Path) -> None:
    for path in folder.glob("*/*"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
