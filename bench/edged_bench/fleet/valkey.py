"""Starts a real store on loopback, for benchmarks and tests."""

import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import redis

from edged.errors import UnavailableError
from edged_bench.launch import running


@dataclass(frozen=True)
class Valkey:
    url: str
    process: subprocess.Popen[str]
    client: Any

    def usage(self) -> dict[str, float]:
        """Totals since it started. Commands include those that scripts run."""
        info = self.client.info()
        return {
            "commands": info["total_commands_processed"],
            "bytes_in": info["total_net_input_bytes"],
            "bytes_out": info["total_net_output_bytes"],
            "cpu_ms": 1000 * (info["used_cpu_sys"] + info["used_cpu_user"]),
        }

    def data_bytes(self) -> int:
        return sum(self.client.memory_usage(key, samples=0) for key in self.client.scan_iter())


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def valkey(*flags: object, port: int | None = None) -> Iterator[Valkey]:
    """An empty store that saves nothing."""
    program = shutil.which("valkey-server") or shutil.which("redis-server")
    if program is None:
        raise UnavailableError("this needs valkey-server or redis-server on the PATH")
    port = port or free_port()
    with (
        tempfile.TemporaryDirectory(prefix="edged-store-") as folder,
        running([program, "--bind", "127.0.0.1", "--port", port, "--dir", folder, "--save", "", *flags]) as started,
        redis.Redis("127.0.0.1", port) as client,
    ):
        process, log = started
        while "Ready to accept connections" not in log.text:
            if process.poll() is not None:
                raise UnavailableError(f"the store did not start:\n{log.text}")
            time.sleep(0.01)
        yield Valkey(f"redis://127.0.0.1:{port}", process, client)
