"""`edged-bench fleet-replay`: recorded outputs through the daemon's own policy, state and sharing code."""

import json
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean, pstdev
from typing import Annotated

import numpy as np
import typer

from edged.bandit import Bandit, PolicySettings, Ticket, Verdict
from edged.fleet.replica import Replica, open_replica
from edged.fleet.store import Store
from edged.state.folder import StateFolder
from edged.state.store import Retention, State, open_state
from edged_bench.fleet.valkey import Valkey, valkey
from edged_bench.options import number
from edged_bench.replay.recording import Recording
from edged_bench.replay.simulation import draw_photos

PHOTOS_PER_S = 50  # In all. Each replica exchanges once in each simulated second.


def fleet_replay(
    file: Annotated[Path, typer.Argument(help="A recording, as `edged-bench record` writes.")],
    replicas: Annotated[int, typer.Option(min=1, max=100)] = 3,
    requests: Annotated[int, typer.Option(help="In all, dealt to the replicas in turn.", min=1, max=10**6)] = 6000,
    feedback_rate: Annotated[float, number("The share of photos that get a label.", 0, 1)] = 0.1,
    seeds: Annotated[int, typer.Option(help="Runs to average.", min=1, max=100)] = 3,
) -> None:
    """Compare one daemon that sees every photo with replicas that share, and with replicas that do not. Prints JSON."""
    recording, means = Recording.read(file), {}
    for name, count, share in (("one", 1, False), ("sharing", replicas, True), ("apart", replicas, False)):
        runs = [run(recording, count, share, requests, feedback_rate, seed) for seed in range(seeds)]
        means[name] = {figure: fmean(each[figure] for each in runs) for figure in runs[0]}
        means[name] |= {f"{key}_sd": pstdev(each[key] for each in runs) for key in ("accuracy", "mean_cost_ms")}
    print(json.dumps(means, indent=2))


def run(
    recording: Recording, replicas: int, share: bool, requests: int, feedback_rate: float, seed: int
) -> dict[str, float]:
    """One seed gives every arrangement the same photos, and the same ones labelled."""
    traffic, *rngs = np.random.default_rng(seed).spawn(1 + replicas)
    photos = draw_photos(recording, requests, traffic).tolist()
    labelled = traffic.random(requests) < feedback_rate
    right = cost_ms = audits = exchanging_s = exchanges = now_s = 0.0
    with ExitStack() as stack:
        store = stack.enter_context(valkey()) if share else None
        states = [_open(stack, store, lambda: now_s) for _ in rngs]
        bandits = [_bandit(recording, state, rng) for state, rng in zip(states, rngs, strict=True)]
        for request, photo in enumerate(photos):
            now_s, label = request / PHOTOS_PER_S, int(recording.labels[photo])
            if store and request % PHOTOS_PER_S == 0:
                exchanging_s += _exchange(states)
                exchanges += replicas
            plan = bandits[request % replicas].plan(recording.contexts[photo])
            while (step := plan.next()) is not None:
                cost_ms += recording.costs_ms.item(step)
                plan.tell(recording.probabilities[step, photo])
            trace = plan.finish().trace
            right += trace.answer == label
            audits += trace.weight > 0
            if labelled[request]:  # It goes to a replica that did not answer.
                ticket = Ticket(request.to_bytes(12), int(now_s), "0" * 12, trace)
                states[(request + 1) % replicas].record([(ticket, Verdict(label))])
        figures = {"accuracy": right / requests, "mean_cost_ms": cost_ms / requests, "audits": audits}
        if store:
            figures["labels"] = float(labelled.sum())
            figures |= {"exchanges": exchanges, "exchange_cpu_ms": 1000 * exchanging_s / exchanges}
            figures |= {f"store_{name}": value for name, value in store.usage().items()}
            figures["store_data_bytes"] = store.data_bytes()
    return figures


def _open(stack: ExitStack, store: Valkey | None, clock: Callable[[], float]) -> State:
    folder = StateFolder(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="edged-state-"))))
    if store:
        return stack.enter_context(open_replica(Store(store.url), folder, Retention(), clock))
    return stack.enter_context(open_state(folder, clock=clock))


def _bandit(recording: Recording, state: State, rng: np.random.Generator) -> Bandit:
    steps, classes, costs_ms = recording.steps, recording.probabilities.shape[2], recording.costs_ms
    return Bandit(steps, classes, PolicySettings(), state.counters, costs_ms=costs_ms.copy, clock=state.clock, rng=rng)


def _exchange(states: Sequence[State]) -> float:
    """The CPU time that it took."""
    started_s = time.thread_time()
    for state in states:
        assert isinstance(state, Replica)
        state.exchange()
    return time.thread_time() - started_s
