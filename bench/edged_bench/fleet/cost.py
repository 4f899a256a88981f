"""`edged-bench fleet-cost`: real daemons with and without `--share`, measured in alternation."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Annotated

import psutil
import typer

from edged.bandit import PolicyName
from edged.cli.options import Connection
from edged.client import Access, Client
from edged.errors import UnavailableError
from edged_bench.fleet.valkey import valkey
from edged_bench.latency.measure import Point, Trial
from edged_bench.launch import Server, serving
from edged_bench.options import number
from edged_bench.samples import Sample, read_samples


def fleet_cost(
    pool: Annotated[Path, typer.Argument(help="The folder of models.")],
    photos: Annotated[Path, typer.Argument(help="Photos, in subfolders named for their classes.")],
    replicas: Annotated[int, typer.Option(min=1, max=16)] = 3,
    policy: Annotated[PolicyName, typer.Option(help="`all` does the same work on both sides.")] = "adaptive",
    feedback_rate: Annotated[float, number("The share of photos that get a label.", 0, 1)] = 0.1,
    rounds: Annotated[int, typer.Option(min=1, max=100)] = 8,
    seconds: Annotated[float, number("Each side's time in a round.", 0.1, 600)] = 6,
) -> None:
    """Measure what sharing takes from throughput, with the store and all replicas on this machine. Prints JSON."""
    with ExitStack() as stack:
        store = stack.enter_context(valkey())
        sides = {
            name: [stack.enter_context(serving(pool, "--policy", policy, *flags)) for _ in range(replicas)]
            for name, flags in (("apart", ()), ("sharing", ("--share", store.url)))
        }
        with Client(sides["apart"][0].address) as client:
            samples = read_samples(photos, client.describe().labels, 500)
        runs: dict[str, list[dict[str, float]]] = {name: [] for name in sides}
        for turn in range(rounds + 1):  # The first warms up.
            for name in sorted(sides, reverse=bool(turn % 2)):
                runs[name].append(_measure(sides[name], samples, seconds, feedback_rate))
    ratios = [ours["throughput"] / plain["throughput"] for plain, ours in zip(*runs.values(), strict=True)][1:]
    medians = {name: {key: median(run[key] for run in side[1:]) for key in side[0]} for name, side in runs.items()}
    print(json.dumps({**medians, "throughput_ratio": median(ratios), "ratios": ratios}, indent=2))


def _measure(servers: Sequence[Server], samples: Sequence[Sample], seconds: float, rate: float) -> dict[str, float]:
    def measure(server: Server) -> Point:
        return Trial(Connection(server.address, Access()), samples, seconds, 0, 30, rate).measure(concurrency=2)

    def cpu_s() -> float:
        return sum(sum(psutil.Process(server.process.pid).cpu_times()[:2]) for server in servers)

    started_s = cpu_s()
    with ThreadPoolExecutor(len(servers)) as threads:
        points = list(threads.map(measure, servers))
    if any(point.error_rate for point in points):
        raise UnavailableError(f"calls failed: {[point.errors | point.feedback_errors for point in points]}")
    requests = sum(point.requests for point in points)
    return {
        "throughput": sum(point.throughput for point in points),
        "mean_models": sum((point.mean_models or 0) * point.requests for point in points) / requests,
        "daemon_cpu_ms": 1000 * (cpu_s() - started_s) / requests,
    }
