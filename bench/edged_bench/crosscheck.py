"""`edged-bench crosscheck`: our load generator and NVIDIA's perf_analyzer, taking turns on one daemon."""

import base64
import csv
import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from edged.cli.options import Connection
from edged.client import Access
from edged.console import progress
from edged.errors import EdgedError
from edged.rpc.open_inference import MODEL
from edged.rpc.tensors import pack_bytes
from edged_bench import markdown
from edged_bench.latency.measure import Trial
from edged_bench.launch import serving
from edged_bench.load import MAX_IN_FLIGHT, Speed
from edged_bench.options import number
from edged_bench.race.servers import environment
from edged_bench.samples import Sample, read_samples

_TOLERANCE = 0.1
_PHOTOS = 100
_WINDOWS = 3  # perf_analyzer always reports the mean of this many.
_FIGURES = {"throughput": "Photos a second", "p50_ms": "p50 ms", "p95_ms": "p95 ms", "p99_ms": "p99 ms"}


def crosscheck(
    pool: Annotated[Path, typer.Argument(help="Served with --policy all, so that its work does not drift.")],
    photos: Annotated[Path, typer.Argument(help="A photo or a folder.")],
    peers: Annotated[Path, typer.Option(help="Where bench/peers.sh installed perf.")],
    concurrency: Annotated[int, typer.Option(help="Callers at once.", min=1, max=MAX_IN_FLIGHT)] = 4,
    seconds: Annotated[float, number("The time measured in each turn.", 0.1, 3600)] = 5,
    turns: Annotated[int, typer.Option(help="The median of these counts.", min=1, max=100)] = 3,
) -> None:
    """Check that `latency` and perf_analyzer agree within 10% on throughput and p50. If not, exit with 1."""
    venv, ours, theirs = environment(peers, "perf"), [], []
    with serving(pool, "--policy", "all") as server:
        connection = Connection(server.address, Access())
        samples = read_samples(photos, None, _PHOTOS)
        for _ in progress(range(turns), "Taking turns"):
            ours.append(Trial(connection, samples, seconds, seconds / 5, timeout_s=60).measure(concurrency=concurrency))
            theirs.append(perf_analyzer(venv, server.address, samples, concurrency, seconds))
    if any(point.errors or point.p50_ms is None for point in ours):
        raise EdgedError("some photos got no answer: `edged-bench latency` shows why")

    pairs = {name: [median(getattr(speed, name) for speed in tool) for tool in (ours, theirs)] for name in _FIGURES}
    gaps = {name: mine / other - 1 for name, (mine, other) in pairs.items()}
    rows = [
        (title, *(f"{value:.1f}" for value in pairs[name]), f"{gaps[name]:+.1%}") for name, title in _FIGURES.items()
    ]
    print(markdown.table(("", "edged-bench", "perf_analyzer", "Difference"), rows))
    if max(abs(gaps["throughput"]), abs(gaps["p50_ms"])) > _TOLERANCE:
        raise EdgedError(f"the two differ by more than {_TOLERANCE:.0%}")


def perf_analyzer(venv: Path, address: str, samples: Sequence[Sample], concurrency: int, seconds: float) -> Speed:
    data = [{"image": {"b64": base64.b64encode(pack_bytes([sample.photo])).decode()}} for sample in samples]
    with tempfile.TemporaryDirectory(prefix="edged-crosscheck-") as folder:
        inputs, report = Path(folder, "inputs.json"), Path(folder, "report.csv")
        inputs.write_text(json.dumps({"data": data}))
        command = [
            *(venv / "bin/perf_analyzer", "-m", MODEL, "-i", "grpc", "-u", address, "--input-data", inputs),
            *("--concurrency-range", concurrency, "--stability-percentage", 999, "-f", report),
            *("--measurement-interval", round(1000 * seconds / _WINDOWS / 1.2)),  # It adds a fifth to each window.
        ]
        libraries = {"LD_LIBRARY_PATH": str(next(venv.glob("lib/python*/site-packages/nvidia/cuda_runtime/lib")))}
        done = subprocess.run(list(map(str, command)), env=libraries, capture_output=True, text=True, check=False)
        if done.returncode or not report.exists():
            raise EdgedError(f"perf_analyzer failed:\n{(done.stdout + done.stderr)[-2000:]}")
        row = next(csv.DictReader(report.read_text().splitlines()))
    p50, p95, p99 = (float(row[f"p{rank} latency"]) / 1000 for rank in (50, 95, 99))
    return Speed(float(row["Inferences/Second"]), p50, p95, p99, errors={})
