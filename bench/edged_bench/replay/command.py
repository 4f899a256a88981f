"""`edged-bench replay`."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import typer

from edged.bandit import PolicySettings
from edged.console import printable
from edged.errors import InvalidInputError
from edged.models.machine import usable_cores
from edged_bench.options import number
from edged_bench.replay.hindsight import Hindsight
from edged_bench.replay.recording import Recording
from edged_bench.replay.simulation import FeedbackKind, Scenario, simulate
from edged_bench.replay.study import Study

_MAX_REQUESTS = 2_000_000


def replay(
    file: Annotated[Path, typer.Argument(help="A recording, as `edged-bench record` writes.")],
    policy: Literal["adaptive", "ade", "ucb1", "random", "all", "oracle"] = "adaptive",
    ensemble_size: Annotated[int, typer.Option(min=1, max=64, help="The most models in a plan: B.")] = 3,
    effort: Annotated[float, number("Trades speed for accuracy under adaptive.", 0.01, 1000)] = 1.0,
    requests: Annotated[int, typer.Option(min=1, max=_MAX_REQUESTS)] = 44_000,
    feedback_rate: Annotated[float, number("The share of answers that users look at.", 0, 1)] = 1.0,
    feedback: Annotated[FeedbackKind, typer.Option(help="What they then send.")] = "labels",
    delay: Annotated[int, typer.Option(min=0, help="How many requests later they send it.")] = 0,
    drift_at: Annotated[int | None, typer.Option(min=0, help="When the most trusted model goes bad.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="The first seed.")] = 0,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="How many seeds to take the mean of.")] = 1,
    study: Annotated[
        Path | None,
        typer.Option(help="Compare every policy and kind of feedback instead, and draw to this PNG or SVG."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Run the daemon's own policy on recorded outputs. Every model run is charged, exploration too."""
    if study:
        _study(file, study, requests, ensemble_size, range(seed, seed + seeds), as_json)
        return
    recording = Recording.read(file)
    settings = PolicySettings(
        policy="ade" if policy == "oracle" else policy, ensemble_size=ensemble_size, effort=effort
    )
    scenario = Scenario(settings, policy == "oracle", requests, feedback_rate, feedback, delay, drift_at)
    runs = [simulate(recording, scenario, each).summary() for each in range(seed, seed + seeds)]
    means = {figure: float(np.mean([run[figure] for run in runs])) for figure in runs[0]}
    baselines = Hindsight(recording).baselines(ensemble_size)
    if as_json:
        hindsight = {kind: fixed._asdict() for kind, fixed in baselines.items()}
        print(json.dumps({"policy": policy, "requests": requests, **means, "hindsight": hindsight}))
        return
    print(
        "{policy}: {accuracy:.2%} at {mean_cost_ms:.1f} ms. Calibration error {calibration_error:.1%}, "
        "audits {audit_share:.1%}, policy {policy_ms:.2f} ms a request.\nIn hindsight:".format(policy=policy, **means)
    )
    for kind, (name, accuracy, cost_ms) in baselines.items():
        print(f"  {kind.replace('_', ' ')}: {accuracy:.2%} at {cost_ms:.1f} ms ({printable(name)})")


def _study(file: Path, picture: Path, requests: int, size: int, seeds: range, as_json: bool) -> None:
    if as_json:
        raise InvalidInputError("--study prints Markdown tables: leave out --json")
    if picture.suffix.lower() not in (".png", ".svg") or not picture.parent.is_dir():
        raise InvalidInputError(f"--study takes a .png or .svg file in a folder that exists, not {picture}")
    if not find_spec("matplotlib"):
        raise InvalidInputError("--study draws with matplotlib: install edged with its bench extra")
    from edged_bench.replay.figures import draw

    study = Study(file, requests, size)
    study.run(seeds, usable_cores())
    print(*map(printable, study.tables()), sep="\n\n")
    draw(study, picture)
