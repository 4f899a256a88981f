"""Tiny real models, which say which of red, green and blue a photo has most of. For tests, and for timing the rest."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import numpy_helper, parser

from edged.card import CARD_FILE, Card, File, Preprocess, Stage

COLOURS = ("red", "green", "blue")


def stage_graph(
    weights: ArrayLike,
    *,
    first: bool = True,
    last: bool = True,
    side: int = 8,
    batch: int | str = "N",
    before: str = "Identity",
    ballast_mb: float = 0,
) -> bytes:
    """Softmax of mean colour times `weights`. `before` is an operator applied to the colour less 0.1, then undone."""
    weights = np.asarray(weights, np.float32)
    given = f"uint8[{batch},{side},{side},3] pixels" if first else f"float[{batch},3] carried"
    gives = f"float[{batch},{weights.shape[1]}] probabilities" + ("" if last else f", float[{batch},3] features")
    colour = "f = Cast<to=1>(pixels) m = ReduceMean<axes=[1,2],keepdims=0>(f) colour = Div(m, scale)"
    constants: dict[str, Any] = {"weights": weights, "scale": np.float32(255), "floor": np.float32(0.1)}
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
    return bytes(model.SerializeToString())


def write_model(
    pool: Path | str,
    name: str,
    weights: Any = 10,
    *,
    labels: Sequence[str] = COLOURS,
    stages: Sequence[Any] | None = None,
    side: int = 8,
    card: dict[str, Any] | None = None,
    **graph: Any,
) -> Card:
    """Add or replace a model. `weights` is a 3 x classes matrix, or a number: how sharply it is right.

    `stages` is a list of such weights, one for each exit. `card` holds more fields for the card.
    """
    folder = Path(pool, name)
    draft = Path(pool, f".{name}")
    draft.mkdir(parents=True)
    exits = stages or [weights]
    files = []
    for index, matrix in enumerate(exits):
        matrix = np.eye(3, len(labels)) * matrix if np.ndim(matrix) == 0 else matrix
        data = stage_graph(matrix, first=index == 0, last=index == len(exits) - 1, side=side, **graph)
        path = draft / f"{hashlib.sha256(data).hexdigest()[:12]}.onnx"
        path.write_bytes(data)
        files.append(File.of(path))
    preprocess = Preprocess(size=(side, side), resize=(side, side))
    fields = {"source": "toy", "labels": labels, "preprocess": preprocess, "stages": [Stage(graph=f) for f in files]}
    written = Card.model_validate(fields | (card or {}))
    (draft / CARD_FILE).write_text(written.model_dump_json(), encoding="utf-8")
    if folder.exists():
        for file in [*(file.name for file in files), CARD_FILE]:
            (draft / file).replace(folder / file)
        shutil.rmtree(draft)
    else:
        draft.rename(folder)
    return written
