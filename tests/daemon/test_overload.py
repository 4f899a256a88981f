"""Bounds: on the queue, on input, and on what a long run leaves behind."""

import asyncio
import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from kit import COLOURS, daemon, encode, photo, write_model
from PIL import Image

from edged.engine import Answer, Request
from edged.errors import DeadlineError, EdgedError, InvalidInputError, OverloadedError
from edged.rpc.admission import Admission, Limits
from edged.v1 import edged_pb2 as pb
from edged.v1.edged_pb2_grpc import EdgedServiceStub
from edged_bench.daemon.schemes import peak_mb


@contextlib.asynccontextmanager
async def held(queue_size=3, queue_bytes=1000):
    """One worker, held on its first photo until the gate opens."""
    gate, seen = threading.Event(), []

    def infer(request, load):
        seen.append((request.image, load))
        gate.wait()
        return Answer("", [], [], 0, 0, 0)

    admission = Admission(infer, Limits(1, queue_size, queue_bytes))

    async def submit(image, **fields):
        task = asyncio.create_task(admission.submit(Request(image, **fields)))
        while not seen:
            await asyncio.sleep(0)
        await asyncio.sleep(0)
        return task

    with admission.running():
        try:
            await submit(b"first")
            yield submit, gate, seen
        finally:
            gate.set()


@pytest.mark.parametrize(("extra", "loads"), [(0, [0, 2 / 3, 1 / 3, 0]), (1, [0, 1, 1, 1])])
def test_a_full_queue_refuses_at_once_and_tells_the_policy(extra, loads, monkeypatch):
    monkeypatch.setattr("edged.rpc.admission._SWAMPED_S", 600)

    async def run():
        async with held() as (submit, gate, seen):
            waiting = [await submit(b"next") for _ in range(3)]
            for _ in range(extra):
                assert isinstance((await submit(b"extra")).exception(), OverloadedError)
            gate.set()
            await asyncio.gather(*waiting)
            assert [load for _, load in seen] == pytest.approx(loads)

    asyncio.run(run())


def test_the_queue_is_bounded_in_bytes():
    async def run():
        async with held() as (submit, _, _):
            assert not (await submit(bytes(600))).done()
            assert "605 bytes" in str((await submit(bytes(600))).exception())
            assert not (await submit(bytes(300))).done()

    asyncio.run(run())


def test_work_for_a_caller_who_has_gone_is_dropped():
    async def run():
        async with held() as (submit, gate, seen):
            gone, late, patient = await submit(b"gone"), await submit(b"late", deadline=1), await submit(b"patient")
            gone.cancel()
            await asyncio.sleep(0)
            gate.set()
            await patient
            assert isinstance(late.exception(), DeadlineError | OverloadedError)
            assert [image for image, _ in seen] == [b"first", b"patient"]

    asyncio.run(run())


def test_health_and_feedback_answer_while_photos_are_refused(pool):
    slow = encode(Image.new("RGB", (4000, 4000)))
    with daemon(pool, "--workers", 1, "--queue-size", 10) as (_, client):
        ticket, infer = client.infer(photo()).ticket, EdgedServiceStub(client.channel).Infer
        calls = [infer.future(pb.InferRequest(image=slow)) for _ in range(30)]
        assert health_pb2_grpc.HealthStub(client.channel).Check(health_pb2.HealthCheckRequest()).status
        assert client.feedback(ticket, "red")
        assert not all(call.done() for call in calls)
        codes = [call.code() for call in calls]
        assert set(codes) == {grpc.StatusCode.OK, grpc.StatusCode.RESOURCE_EXHAUSTED}


def test_a_photo_over_grpcs_default_size_is_served_and_one_over_a_limit_is_refused(pool):
    with daemon(pool, "--max-image-bytes", "6MB", "--max-image-pixels", 3_000_000) as (_, client):
        assert client.infer(photo(size=(1400, 1400), kind="BMP")).ticket
        with pytest.raises(InvalidInputError, match="bytes, over the limit of 6,000,000"):
            client.infer(photo(size=(1500, 1500), kind="BMP"))
        with pytest.raises(InvalidInputError, match="2000 x 2000 pixels"):
            client.infer(photo(size=(2000, 2000)))


@pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")
@pytest.mark.parametrize(("calls", "size", "most_mb"), [(1, 400_000_000, 100), (200, 10_000_000, 1200)])
def test_huge_uploads_are_refused_without_filling_memory(pool, calls, size, most_mb):
    with daemon(pool) as (server, client):
        before, body = peak_mb(server.process.pid), pb.InferRequest(image=bytes(size)).SerializeToString()
        infer = client.channel.unary_unary("/edged.v1.EdgedService/Infer")
        codes = {call.code() for call in [infer.future(body) for _ in range(calls)]}
        assert codes <= {grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.INVALID_ARGUMENT}
        assert peak_mb(server.process.pid) - before < most_mb
        assert client.infer(photo()).ticket


@pytest.mark.timeout(1800)
def test_memory_threads_descriptors_and_disk_stay_flat(pool, tmp_path, request):
    total = 100_000 if request.config.getoption("--soak") else 5000
    photos = [photo(colour, kind=kind) for colour in COLOURS for kind in ("JPEG", "PNG", "WEBP")]
    write_model(pool, "staged", stages=[3, 9])
    with daemon(pool, "--max-feedback", 500, state=tmp_path / "state") as (server, client):
        process, ticket = psutil.Process(server.process.pid), [client.infer(photos[0]).ticket]

        def answered(number):
            ticket[0] = client.infer(photos[number % len(photos)]).ticket

        mix = [
            *[answered] * 10,
            *[lambda number: client.feedback(ticket[0], class_index=number % 3)] * 4,
            lambda _: client.feedback(ticket[0], correct=False),
            lambda _: client.feedback(ticket[0][:-4], "red"),
            lambda number: client.infer(photos[number % len(photos)][:50]),
            lambda _: client.infer(photos[0], timeout_s=0.001),
            lambda _: client.explain(ticket[0]),
            lambda number: client.status() if number % 10 == 0 else client.describe(),
        ]

        def send(number):
            with contextlib.suppress(EdgedError):
                random.Random(number).choice(mix)(number)

        def usage_after(numbers):
            with ThreadPoolExecutor(4) as threads:
                list(threads.map(send, numbers))
            disk = sum(path.stat().st_size for path in (tmp_path / "state").glob("[!.]*"))
            return process.memory_info().rss / 1e6, process.num_threads(), process.num_fds(), disk / 1e6

        early, late = usage_after(range(total * 3 // 10)), usage_after(range(total * 3 // 10, total))
        print(f"MB, threads, descriptors and MB on disk: {early} and then {late}")
        assert client.status().request_count > total / 3
        assert not server.log.events("internal error")
    for before, after, slack in zip(early, late, (8, 4, 2, 4 if total < 100_000 else 1), strict=True):
        assert after <= before + slack
