"""Tiny real pools and photos, and a real daemon to serve them."""

import io
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edged import Client
from edged_bench.launch import serving
from edged_bench.toys import COLOURS, write_model

REPO = Path(__file__).parent.parent
SHARED = REPO.parent / "shared"


def write_pool(pool):
    """Two models that are right, and one that swaps red and green."""
    write_model(pool, "sharp", 10)
    write_model(pool, "soft", 5)
    write_model(pool, "swapped", np.eye(3)[[1, 0, 2]] * 4)
    return pool


def encode(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def photo(colour="red", size=(32, 24), kind="PNG"):
    """A plain photo, of one of COLOURS or of an (r, g, b)."""
    rgb = tuple(220 if colour == name else 40 for name in COLOURS) if isinstance(colour, str) else colour
    return encode(Image.new("RGB", size, rgb), kind)


@contextmanager
def daemon(pool, *flags, state=None, access=None, **options):
    """A real `edged serve` on a free port, as (server, client)."""
    with (
        serving(pool, "--poll-s", "0.02", *map(str, flags), state=state, **options) as server,
        Client(server.address, access) as client,
    ):
        yield server, client


def eventually(check, timeout_s=30):
    """Poll for something in another process that gives no event."""
    deadline = time.monotonic() + timeout_s
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def edged(*words, **options):
    """Run the `edged` command to its end."""
    command = [sys.executable, "-m", "edged", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False, **options)


def refusal(*words, **options):
    """The message with which a command fails."""
    done = edged(*words, **options)
    assert done.returncode == 1, done
    assert "Traceback" not in done.stderr
    return done.stderr


def best(answer):
    return answer.predictions[0].label


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")
