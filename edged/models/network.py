"""One model's graphs, open in ONNX Runtime. The daemon, the exporter's checks and the benchmarks all run this."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from edged.card import Card
from edged.errors import ModelError

Probabilities = NDArray[np.float32]

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def session_options(threads: int = 1) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Failures arrive as exceptions.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def open_session(graph: Path, options: ort.SessionOptions, cuda: bool = False) -> ort.InferenceSession:
    try:
        session = ort.InferenceSession(graph, options, providers=[CUDA, CPU] if cuda else [CPU], enable_fallback=0)
    except Exception as error:  # ONNX Runtime's exceptions share no base class.
        raise ModelError(f"ONNX Runtime cannot load {graph.name}: {error}") from None
    if cuda and CUDA not in session.get_providers():
        raise ModelError("ONNX Runtime could not start CUDA: check the driver, and install edged[cuda]")
    return session


class Network:
    """Any thread may run it, and several may at once."""

    def __init__(self, card: Card, sessions: Sequence[ort.InferenceSession]) -> None:
        self.card = card
        self._sessions = sessions
        self._inputs = [session.get_inputs()[0].name for session in sessions]

    @classmethod
    def open(cls, folder: Path, card: Card, *, cuda: bool = False, threads: int = 1) -> Self:
        graphs = [folder / graph.name for graph in card.graphs(cuda)]
        return cls(card, [open_session(graph, session_options(threads), cuda) for graph in graphs])

    def run(self, stage: int, batch: NDArray[Any]) -> tuple[Probabilities, NDArray[Any] | None]:
        """One stage's probabilities, and its features unless it is the last."""
        last = stage == len(self._sessions) - 1
        names = ["probabilities"] if last else ["probabilities", "features"]
        try:
            outputs = self._sessions[stage].run(names, {self._inputs[stage]: batch})
        except Exception as error:
            raise ModelError(f"stage {stage} failed: {error}") from None
        return outputs[0], None if last else outputs[1]

    def predict(self, pixels: NDArray[np.uint8]) -> Probabilities:
        """Every exit's probabilities for any number of pictures, shaped (stages, pictures, classes)."""
        size = self.card.batch or len(pixels)
        chunks = []
        for start in range(0, len(pixels), size):
            batch: Any = pixels.take(range(start, start + size), axis=0, mode="clip")  # Pads a fixed batch.
            exits = []
            for stage in range(len(self._sessions)):
                probabilities, batch = self.run(stage, batch)
                exits.append(probabilities)
            chunks.append(np.stack(exits))
        return np.concatenate(chunks, axis=1)[:, : len(pixels)]
