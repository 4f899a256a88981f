"""Builds the parts, starts them in order, and stops them in reverse."""

import asyncio
import gc
import math
import signal
from contextlib import AbstractContextManager, AsyncExitStack
from functools import partial

from prometheus_client import start_http_server

from edged.card import CARD_FILE, model_folders, read_card
from edged.config import Address, Settings
from edged.engine import Engine
from edged.errors import UnavailableError
from edged.logs import Problems, log
from edged.metrics import Metrics, StatusCollector
from edged.models.cache import GraphCache
from edged.models.machine import return_freed_memory, tune_allocator, usable_cores, use_cuda
from edged.models.model import Runtime
from edged.models.pool import Pool
from edged.models.residency import Residency
from edged.roster import Roster
from edged.rpc import open_inference, service
from edged.rpc.access import ApiKeys, Certificates
from edged.rpc.admission import Admission, Limits
from edged.rpc.front import Front
from edged.rpc.group_commit import GroupCommit
from edged.rpc.reports import Reports
from edged.rpc.server import Server
from edged.rpc.uploads import Uploads
from edged.state.folder import StateFolder
from edged.state.store import Retention, State, open_state
from edged.upkeep import attempt, repeating

_SAVE_S = 10
_TRIM_S = 5
_GPU_BATCH = 16
_QUEUE_PER_CORE = 32


async def serve(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT."""
    tune_allocator(usable_cores())
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    problems, metrics = Problems(), Metrics(published=bool(settings.metrics_listen))
    async with AsyncExitStack() as stack:
        # What can be refused at once comes before what is slow.
        model_folders(settings.pool_folder)
        keys, certificates = _access(settings)
        runtime = _runtime(settings)
        server = Server(settings.max_image_bytes)
        address = server.bind(Address.parse(settings.listen), certificates)
        state = stack.enter_context(_state(settings, problems))
        stack.callback(attempt, "state", state.save, problems)

        pool = Pool(settings.pool_folder, runtime, usable_cores())
        pool.open()
        roster = Roster(pool, state, settings, problems)
        engine = Engine(roster.lineup(), state, settings.max_image_pixels)

        stack.enter_context(repeating("state", state.save, _SAVE_S, problems))
        stack.enter_context(repeating("memory", return_freed_memory, _TRIM_S, problems))
        stack.enter_context(repeating("pool", partial(roster.refresh, engine), settings.poll_s, problems))
        for subject, files in (("API keys", keys), ("certificates", certificates)):
            if files:
                stack.enter_context(repeating(subject, files.refresh, settings.poll_s, problems))

        limits = _limits(settings, runtime)
        admission, commits = Admission(engine.infer, limits), GroupCommit(state.record)
        stack.enter_context(admission.running())
        stack.push_async_callback(commits.drain)

        reports = Reports(settings, engine, runtime, metrics, problems)
        metrics_address = _publish(metrics, reports, settings.metrics_listen)
        front = Front(
            Uploads(settings.max_uploads, settings.upload_bytes), admission, metrics, keys, settings.max_image_bytes
        )
        services = {
            service.NAME: service.EdgedService(front, engine, commits, reports).methods(),
            open_inference.NAME: open_inference.OpenInferenceService(front).methods(),
        }
        await stack.enter_async_context(server.serving(services, [service.NAME], keys, settings.drain_s))

        gc.freeze()  # Or each full collection would walk every imported module, in the middle of a request.
        log(
            "serving",
            address=str(address),
            metrics=metrics_address,
            models=[member.name for member in pool.members],
            policy=settings.policy,
            device="cuda" if runtime.cache.cuda else "cpu",
            workers=limits.workers,
            state=state.folder.path,
        )
        await stopping.wait()
        log("draining")
    log("stopped")


def _access(settings: Settings) -> tuple[ApiKeys | None, Certificates | None]:
    keys = ApiKeys(settings.api_keys) if settings.api_keys else None
    if settings.tls_cert and settings.tls_key:
        return keys, Certificates(settings.tls_cert, settings.tls_key, settings.client_ca)
    return keys, None


def _state(settings: Settings, problems: Problems) -> AbstractContextManager[State]:
    folder = StateFolder(settings.state_folder)
    retention = Retention(settings.ticket_days * 86400, settings.max_feedback)
    if settings.share is None:
        return open_state(folder, retention)
    from edged.fleet.replica import sharing

    return sharing(settings.share.get_secret_value(), folder, retention, problems)


def _runtime(settings: Settings) -> Runtime:
    cards = (read_card(folder) for folder in model_folders(settings.pool_folder) if (folder / CARD_FILE).exists())
    cuda = use_cuda(settings.device) and (settings.device == "cuda" or all(card.runs_on_cuda for card in cards))
    if settings.memory_budget:
        residency = Residency(max_bytes=settings.memory_budget)
    else:
        residency = Residency(max_models=settings.ensemble_size if settings.residency == "lazy" else math.inf)
    cache = GraphCache(StateFolder(settings.state_folder).cache, cuda)
    return Runtime(cache, residency, settings.max_batch or (_GPU_BATCH if cuda else 1))


def _limits(settings: Settings, runtime: Runtime) -> Limits:
    """A batch is made of waiting workers, so there are enough to fill one while another runs."""
    cores = usable_cores()
    workers = settings.workers or (cores if runtime.max_batch == 1 else max(cores, 2 * runtime.max_batch))
    return Limits(workers, settings.queue_size or _QUEUE_PER_CORE * cores, settings.queue_bytes)


def _publish(metrics: Metrics, reports: Reports, listen: str | None) -> str | None:
    if listen is None:
        return None
    address = Address.parse(listen)
    metrics.registry.register(StatusCollector(reports.status))
    try:
        http, _ = start_http_server(address.port, str(address.ip), metrics.registry)
    except OSError as error:
        raise UnavailableError(f"cannot serve metrics on {address}: {error.strerror}") from None
    return str(address._replace(port=http.server_port))
