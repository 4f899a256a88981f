"""edged as an entrant: the daemon as users start it, and its engine with no server."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from edged.bandit import PolicySettings
from edged.client import Client
from edged.config import Address
from edged.console import progress
from edged.engine import Engine, Request
from edged.logs import Problems
from edged.models.cache import GraphCache
from edged.models.model import Runtime
from edged.models.pool import Pool
from edged.models.residency import Residency
from edged.roster import Roster
from edged.state.folder import StateFolder
from edged.state.store import Retention, open_state
from edged.v1 import edged_pb2 as pb
from edged_bench.callers import INFER, infer_requests
from edged_bench.launch import serving
from edged_bench.race.laps import Runner, runner
from edged_bench.race.wire import GrpcLine, caller
from edged_bench.samples import Sample

_ON_CPU = ("--device", "cpu")  # As the peers are.


def teach(pool: Path, state: Path, samples: Sequence[Sample], cores: int) -> Path:
    """Leave in `state` what a daemon learns from ordinary traffic: each photo, and then its label."""
    with (
        serving(pool, *_ON_CPU, state=state) as server,
        Client(server.address) as client,
        ThreadPoolExecutor(cores) as threads,
    ):

        def lesson(sample: Sample) -> None:
            client.feedback(client.infer(sample.photo).ticket, class_index=sample.label)

        list(progress(threads.map(lesson, samples), f"Teaching {pool.name}", len(samples)))
    return state


@contextmanager
def daemon(pool: Path, photos: Sequence[bytes], *flags: str, taught: Path | None = None) -> Iterator[Runner]:
    """Each start gets its own copy of the `taught` state, so no run gains from the one before it."""
    with tempfile.TemporaryDirectory(prefix="edged-race-") as folder:
        state = Path(folder, "state")
        if taught:
            shutil.copytree(taught, state)
        with (
            serving(pool, *_ON_CPU, *flags, state=state) as server,
            caller(GrpcLine, Address.parse(server.address).port, INFER, infer_requests(photos)) as send,
        ):
            yield runner(send, lambda reply: pb.InferResponse.FromString(reply).predictions[0].class_index)


@contextmanager
def bare_engine(pool: Path, photos: Sequence[bytes]) -> Iterator[Runner]:
    """All that the daemon does for a photo, from decoding to the ticket, called from threads of this process."""
    with (
        tempfile.TemporaryDirectory(prefix="edged-race-") as folder,
        open_state(StateFolder(Path(folder)), Retention()) as state,
    ):
        models = Pool(pool, Runtime(GraphCache(state.folder.cache, cuda=False), Residency(), max_batch=1))
        models.open()
        engine = Engine(Roster(models, state, PolicySettings(), Problems()).lineup(), state)
        yield runner(lambda number: engine.infer(Request(photos[number % len(photos)])).predictions[0][1], int)
