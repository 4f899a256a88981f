"""Starts each peer on loopback with the plain classifier, one single-threaded copy of it at work on each core."""

import json
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from edged.errors import InvalidInputError, UnavailableError
from edged.rpc import open_inference
from edged.rpc.tensors import pack_bytes
from edged.v1 import open_inference_pb2 as pb
from edged_bench.launch import running
from edged_bench.load import CallError
from edged_bench.race.laps import Runner, runner
from edged_bench.race.wire import HOST, TIMEOUT_S, GrpcLine, HttpLine, Send, caller

_SCRIPTS = Path(__file__).with_name("peers")
_START_S = 180

_TRITON_CONFIG = """
backend: "python"
input {{ name: "image" data_type: TYPE_STRING dims: 1 }}
output {{ name: "class_index" data_type: TYPE_INT32 dims: 1 }}
instance_group {{ kind: KIND_CPU count: {cores} }}
"""


def environment(peers: Path, name: str) -> Path:
    if not (peers / name / "bin/python").exists():
        raise InvalidInputError(f"{name} is not installed in {peers}: run bench/peers.sh {peers} {name}")
    return (peers / name).absolute()


@dataclass(frozen=True)
class Peers:
    folder: Path  # One virtual environment for each, as bench/peers.sh makes them.
    cores: int

    @contextmanager
    def triton(self, models: Sequence[Path], photos: Sequence[bytes]) -> Iterator[Runner]:
        """One instance per core."""
        venv, (port,) = environment(self.folder, "triton"), _free_ports(1)
        packages = next(venv.glob("lib/python*/site-packages"))
        home = packages / "pytriton/tritonserver"
        libraries = f"{(venv / 'bin/python').resolve().parents[1] / 'lib'}:{packages / 'nvidia_pytriton.libs'}"
        with tempfile.TemporaryDirectory(prefix="edged-race-") as work:
            version = shutil.copytree(_SCRIPTS, Path(work, "plain/1"))
            (version / "triton_model.py").rename(version / "model.py")
            (version.parent / "config.pbtxt").write_text(_TRITON_CONFIG.format(cores=self.cores))
            command = [
                *(home / "bin/tritonserver", "--model-repository", work),
                *("--backend-directory", home / "backends", "--disable-auto-complete-config"),
                *("--grpc-address", HOST, "--grpc-port", port),
                *(f"--allow-{service}=false" for service in ("http", "metrics", "sagemaker", "vertex-ai")),
            ]
            calls = _kserve_caller(port, photos)
            with self._answering(venv, command, models, calls, LD_LIBRARY_PATH=libraries) as send:
                yield runner(send, _kserve_class)

    @contextmanager
    def mlserver(self, models: Sequence[Path], photos: Sequence[bytes]) -> Iterator[Runner]:
        """One thread per core, in one process. Its worker processes would add a hop to each call."""
        venv, (port, http_port) = environment(self.folder, "mlserver"), _free_ports(2)
        with tempfile.TemporaryDirectory(prefix="edged-race-") as work:
            settings = {"host": HOST, "grpc_port": port, "http_port": http_port, "parallel_workers": 0, "debug": False}
            settings |= {"metrics_endpoint": None, "metrics_dir": work, "environments_dir": work}
            shutil.copytree(_SCRIPTS, work, dirs_exist_ok=True)
            Path(work, "settings.json").write_text(json.dumps(settings))
            Path(work, "model-settings.json").write_text('{"name": "plain", "implementation": "mlserver_model.Model"}')
            command = [venv / "bin/mlserver", "start", work]
            with self._answering(venv, command, models, _kserve_caller(port, photos)) as send:
                yield runner(send, _kserve_class)

    @contextmanager
    def mosec(self, models: Sequence[Path], photos: Sequence[bytes]) -> Iterator[Runner]:
        """One worker process per core."""
        venv, (port,) = environment(self.folder, "mosec"), _free_ports(1)
        command = [
            *(venv / "bin/python", _SCRIPTS / "mosec_server.py", "--address", HOST, "--port", port),
            *("--timeout", 1000 * TIMEOUT_S, "--log-level", "warning"),
        ]
        with self._answering(venv, command, models, caller(HttpLine, port, "/inference", photos)) as send:
            yield runner(send, int)

    @contextmanager
    def _answering(
        self,
        venv: Path,
        command: Sequence[object],
        models: Sequence[Path],
        calls: AbstractContextManager[Send],
        **variables: str,
    ) -> Iterator[Send]:
        """Run a peer, and wait for its first answer. Callers hang up before it stops, or it would wait for them."""
        variables |= {
            "PATH": f"{venv / 'bin'}:{os.environ['PATH']}",
            "RACE_MODELS": json.dumps([str(model) for model in models]),
            "RACE_CORES": str(self.cores),
            "OPENBLAS_NUM_THREADS": "1",
            "ORT_DISABLE_TELEMETRY": "1",
        }
        with running(command, variables) as (process, log), calls as send:
            give_up_s = time.monotonic() + _START_S
            while process.poll() is None and time.monotonic() < give_up_s:
                with suppress(CallError):
                    send(0)
                    break
                time.sleep(0.1)
            else:
                raise UnavailableError(f"{venv.name} gave no answer. Its log:\n{log.text[-4000:]}")
            yield send


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def _kserve_caller(port: int, photos: Sequence[bytes]) -> AbstractContextManager[Send]:
    inputs = [pb.InferTensor(name="image", datatype="BYTES", shape=[1])]
    requests = (
        pb.ModelInferRequest(model_name="plain", inputs=inputs, raw_input_contents=[pack_bytes([photo])])
        for photo in photos
    )
    return caller(GrpcLine, port, f"/{open_inference.NAME}/ModelInfer", (each.SerializeToString() for each in requests))


def _kserve_class(reply: bytes) -> int:
    return int.from_bytes(pb.ModelInferResponse.FromString(reply).raw_output_contents[0], "little")
