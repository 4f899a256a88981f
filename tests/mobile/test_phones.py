"""What docs/mobile.md gives an app: the proto, the Java example and the retry policy."""

import os
import subprocess
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest
from kit import REPO, best, daemon, eventually, needs, photo, write_pool
from prometheus_client.parser import text_string_to_metric_families

from edged.errors import OverloadedError
from edged.v1 import edged_pb2 as pb
from edged.v1.edged_pb2_grpc import EdgedServiceStub


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    """A daemon that one slow upload fills."""
    pool = write_pool(tmp_path_factory.mktemp("pool"))
    with daemon(pool, "--max-uploads", 1, "--metrics-listen", "127.0.0.1:0") as both:
        yield both


def refusals(server, code):
    with urllib.request.urlopen(f"http://{server.log.wait_for('serving')['metrics']}/metrics") as page:
        samples = [each for family in text_string_to_metric_families(page.read().decode()) for each in family.samples]
    return sum(each.value for each in samples if each.name == "edged_refusals_total" and each.labels["code"] == code)


@contextmanager
def full(client):
    """Hold the one upload slot."""
    release = threading.Event()

    def slowly():
        release.wait()
        yield b""

    def is_refused():
        nonlocal upload
        if upload.done():  # Our own probe had the slot when it arrived.
            upload = start(slowly())
        try:
            client.infer(photo())
        except OverloadedError:
            return True

    start = client.channel.stream_unary("/edged.v1.EdgedService/Infer").future
    upload = start(slowly())
    try:
        eventually(is_refused)
        yield
    finally:
        release.set()
        upload.exception()


def once_refused(narrow, call):
    """What `call` returns, when the daemon is full until it has refused it."""
    server, client = narrow
    with ThreadPoolExecutor(1) as thread, full(client):
        before, result = refusals(server, "RESOURCE_EXHAUSTED"), thread.submit(call)
        eventually(lambda: result.done() or refusals(server, "RESOURCE_EXHAUSTED") > before, timeout_s=200)
        refused = refusals(server, "RESOURCE_EXHAUSTED") > before
        # Leaving frees the slot first, and then waits for the call.
    assert refused, result.result()
    return result.result()


@pytest.fixture
def retrying(narrow):
    policy = (REPO / "examples/retry-policy.json").read_text()
    with grpc.insecure_channel(narrow[0].address, [("grpc.service_config", policy)]) as channel:
        yield EdgedServiceStub(channel)


def test_the_retry_policy_outlasts_an_overload(narrow, retrying):
    assert best(once_refused(narrow, lambda: retrying.Infer(pb.InferRequest(image=photo("blue"))))) == "blue"


def test_the_retry_policy_sends_a_bad_photo_only_once(narrow, retrying):
    before = refusals(narrow[0], "INVALID_ARGUMENT")
    with pytest.raises(grpc.RpcError, match="not an image"):
        retrying.Infer(pb.InferRequest(image=b"text"))
    assert refusals(narrow[0], "INVALID_ARGUMENT") == before + 1


@needs("javac")
@needs("protoc")
@needs("grpc_java_plugin")
@pytest.mark.skipif(not Path("/usr/share/java/gson.jar").exists(), reason="needs the jars that docs/mobile.md lists")
def test_the_java_example_compiles_retries_classifies_and_sends_feedback(narrow, tmp_path):
    server, client = narrow
    (tmp_path / "my photo.png").write_bytes(photo("blue"))
    before = client.status().feedback_count
    command = [REPO / "examples/java/run.sh", server.address, tmp_path / "my photo.png", "blue"]
    env = os.environ | {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}  # Half the CPU time.
    done = once_refused(narrow, lambda: subprocess.run(command, env=env, capture_output=True, text=True, check=False))
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("blue\t") and done.stdout.endswith("feedback counted\n")
    assert client.status().feedback_count == before + 1


@needs("buf")
def test_the_protos_pass_buf_lint():
    done = subprocess.run(["buf", "lint", REPO / "protos"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_proto_names_its_types_for_java_swift_and_objective_c():
    options = pb.DESCRIPTOR.GetOptions()
    assert options.java_package and options.java_multiple_files and options.swift_prefix and options.objc_class_prefix
