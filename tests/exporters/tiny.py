"""Small ONNX classifiers as other tools write them, and the command that takes them in."""

import contextlib
import io
import sys
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import onnx
from kit import COLOURS
from onnx import numpy_helper, parser
from PIL import Image

from edged.card import read_card
from edged.imaging import prepare
from edged.models.network import Network
from edged_exporters.cli import main

SIDE = 16
MEAN, STD = np.array([0.5, 0.4, 0.3]), np.array([0.2, 0.25, 0.3])
NORMALISED = ("--mean", "0.5,0.4,0.3", "--std", "0.2,0.25,0.3")


def graph(given, gives, body, opset=17, **constants):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g ({given}) => ({gives}) {{ {body} }}')
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def colour_model(folder, name="colours", *, gain=2.0, order=(0, 1, 2), head="y = Identity(logits)", **form):
    """Save a model whose logits are `gain` times the mean of each channel. Returns the words that export it."""
    batch, nhwc, side = form.get("batch", "N"), form.get("nhwc"), form.get("side", SIDE)
    shape = f"{batch},{side},{side},3" if nhwc else f"{batch},3,{side},{side}"
    model = graph(
        f"{form.get('dtype', 'float')}[{shape}] x",
        form.get("gives", f"float[{batch},3] y"),
        f"""f = Cast<to=1>(x) t = Transpose<perm={[0, 3, 1, 2] if nhwc else [0, 1, 2, 3]}>(f)
            c = Conv(t, weights) p = GlobalAveragePool(c) logits = Flatten(p) {head}""",
        form.get("opset", 17),
        weights=(gain * np.eye(3)[list(order)]).reshape(3, 3, 1, 1),
        one_row=np.array([1, 3]),
    )
    path, labels = folder / f"{name}.onnx", folder / f"{name}.txt"
    external = {"save_as_external_data": True, "size_threshold": 20, "location": "weights.bin"}
    onnx.save(model, path, **(external if form.get("external") else {}))
    labels.write_text("\n".join(COLOURS[index] for index in order))
    return [f"onnx:{path}", "--labels", labels]


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def pictures(count, seed=0, size=(SIDE, SIDE)):
    """Each has one strong colour, under noise."""
    rng = np.random.default_rng(seed)
    tints = 40 + 130 * np.eye(3)[np.arange(count) % 3]
    return (tints[:, None, None] + rng.integers(-40, 80, (count, size[1], size[0], 3))).astype(np.uint8)


def photo_folder(folder, count=48):
    folder.mkdir()
    for index, pixels in enumerate(pictures(count)):
        Image.fromarray(pixels).save(folder / f"{index}.png")
    return folder


def answers(folder, images, cuda_graphs=False):
    """A published model's probabilities, shaped (stages, images, classes)."""
    card = read_card(folder)
    if cuda_graphs:
        stages = [stage.model_copy(update={"graph": stage.cuda_graph}) for stage in card.stages]
        card = card.model_copy(update={"stages": stages})
    pixels = np.stack([prepare(Image.fromarray(image), card.preprocess) for image in images])
    return Network.open(folder, card).predict(pixels)


def contents(pool):
    return {path: path.is_file() and path.read_bytes() for path in pool.rglob("*")}


class Done(NamedTuple):
    code: int
    out: str
    err: str


def run(*words):
    """`edged-export` in this process, where torch is imported once. A traceback fails the test."""
    out, err = io.StringIO(), io.StringIO()
    argv = patch.object(sys, "argv", ["edged-export", *map(str, words)])
    with argv, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            return Done(stop.code, out.getvalue(), err.getvalue())


def exported(*words):
    done = run(*words)
    assert done.code == 0, done.err
    return done.out


def refusal(*words):
    done = run(*words)
    assert (done.code, done.out) == (1, ""), done
    return done.err
