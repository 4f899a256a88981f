"""Tiny real pools and photos. A colour model says which of red, green and blue a photo has most of."""

import hashlib
import io
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper, parser
from PIL import Image

from edged import Client
from edged.card import CARD_FILE, Card, File, Preprocess, Stage
from edged_bench.launch import serving

REPO = Path(__file__).parent.parent
SHARED = REPO.parent / "shared"
COLOURS = ("red", "green", "blue")


def stage_graph(weights, *, first=True, last=True, side=8, batch="N", before="Identity", ballast_mb=0):
    """Softmax of mean colour times `weights`. `before` is an operator applied to the colour less 0.1, then undone."""
    weights = np.asarray(weights, np.float32)
    given = f"uint8[{batch},{side},{side},3] pixels" if first else f"float[{batch},3] carried"
    gives = f"float[{batch},{weights.shape[1]}] probabilities" + ("" if last else f", float[{batch},3] features")
    colour = "f = Cast<to=1>(pixels) m = ReduceMean<axes=[1,2],keepdims=0>(f) colour = Div(m, scale)"
    constants = {"weights": weights, "scale": np.float32(255), "floor": np.float32(0.1)}
    logits = "logits = MatMul(x, weights)"
    if ballast_mb:  # Weights that take memory, and add next to nothing to the logits.
        width = int(ballast_mb * 1e6 / 4 / (3 + weights.shape[1]))
        noise = np.random.default_rng(int(abs(weights).sum() * 1000))
        constants["up"] = noise.normal(0, 1e-4, (3, width)).astype(np.float32)
        constants["down"] = noise.normal(0, 1e-4, (width, weights.shape[1])).astype(np.float32)
        logits = "a = MatMul(x, weights) u = MatMul(x, up) r = Relu(u) b = MatMul(r, down) logits = Add(a, b)"
    model = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]> stage ({given}) => ({gives}) {{
            {colour if first else "colour = Identity(carried)"}
            features = Identity(colour)
            low = Sub(colour, floor) changed = {before}(low) x = Add(changed, floor)
            {logits}
            probabilities = Softmax(logits)
        }}""")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    return model.SerializeToString()


def write_model(pool, name, weights=10, *, labels=COLOURS, stages=None, side=8, card=None, **graph):
    """Add or replace a model. `weights` is a 3 x classes matrix, or a number: how sharply it is right.

    `stages` is a list of such weights, one for each exit. `card` holds more fields for the card.
    """
    folder = Path(pool, name)
    draft = Path(pool, f".{name}")
    draft.mkdir(parents=True)
    exits = stages or [weights]
    files = []
    for index, matrix in enumerate(exits):
        matrix = np.eye(3, len(labels)) * matrix if np.isscalar(matrix) else matrix
        data = stage_graph(matrix, first=index == 0, last=index == len(exits) - 1, side=side, **graph)
        path = draft / f"{hashlib.sha256(data).hexdigest()[:12]}.onnx"
        path.write_bytes(data)
        files.append(File.of(path))
    preprocess = Preprocess(size=(side, side), resize=(side, side))
    stages = [Stage(graph=file) for file in files]
    card = Card(**{"source": "test", "labels": labels, "preprocess": preprocess, "stages": stages} | (card or {}))
    (draft / CARD_FILE).write_text(card.model_dump_json())
    if folder.exists():
        for file in [*(file.name for file in files), CARD_FILE]:
            (draft / file).replace(folder / file)
        shutil.rmtree(draft)
    else:
        draft.rename(folder)
    return card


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
