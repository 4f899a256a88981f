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
Tensor = Any  # An array, or an OrtValue that stays on the GPU.

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_CUDA_PROVIDERS = [(CUDA, {"cudnn_conv_algo_search": "HEURISTIC"}), CPU]

ort.set_default_logger_severity(4)  # Failures arrive as exceptions.


def session_options(threads: int = 1) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def open_session(graph: Path | bytes, options: ort.SessionOptions, cuda: bool = False) -> ort.InferenceSession:
    try:
        session = ort.InferenceSession(graph, options, _CUDA_PROVIDERS if cuda else [CPU], enable_fallback=0)
    except Exception as error:  # ONNX Runtime's exceptions share no base class.
        raise ModelError(f"ONNX Runtime cannot load the graph: {error}") from None
    if cuda and CUDA not in session.get_providers():
        raise ModelError("ONNX Runtime could not start CUDA: check the driver, and install the cuda extra")
    return session


class Network:
    """Any thread may run it, and several may at once."""

    def __init__(self, card: Card, sessions: Sequence[ort.InferenceSession]) -> None:
        if any(len(session.get_inputs()) != 1 for session in sessions):
            raise ModelError("each stage's graph must have exactly one input")
        self.card = card
        self._sessions = sessions
        self._inputs = [session.get_inputs()[0].name for session in sessions]
        self._device = "cuda" if len(sessions) > 1 and CUDA in sessions[0].get_providers() else None  # For features.

    @classmethod
    def open(cls, folder: Path, card: Card, *, cuda: bool = False, threads: int = 1) -> Self:
        graphs = [folder / graph.name for graph in card.graphs(cuda)]
        return cls(card, [open_session(graph, session_options(threads), cuda) for graph in graphs])

    def run(self, stage: int, batch: Tensor) -> tuple[Probabilities, Tensor]:
        """One stage's probabilities, and its features: None for the last stage."""
        last = stage == len(self._sessions) - 1
        try:
            if self._device:
                outputs = self._run_bound(stage, batch, last)
            else:
                names = ["probabilities"] if last else ["probabilities", "features"]
                outputs = self._sessions[stage].run(names, {self._inputs[stage]: batch})
        except Exception as error:
            raise ModelError(f"stage {stage} failed: {error}") from None
        return outputs[0], None if last else outputs[1]

    def _run_bound(self, stage: int, batch: Tensor, last: bool) -> list[Tensor]:
        session = self._sessions[stage]
        binding = session.io_binding()
        bind = binding.bind_cpu_input if isinstance(batch, np.ndarray) else binding.bind_ortvalue_input
        bind(self._inputs[stage], batch)
        binding.bind_output("probabilities", "cpu")
        if not last:
            binding.bind_output("features", self._device)
        session.run_with_iobinding(binding)
        probabilities, *features = binding.get_outputs()
        return [probabilities.numpy().copy(), *features]

    def close(self) -> None:
        """Free the sessions now, whoever still refers to this."""
        self._sessions = ()

    def predict(self, pixels: NDArray[np.uint8]) -> Probabilities:
        """Every exit's probabilities for any number of pictures, shaped (stages, pictures, classes)."""
        size = self.card.batch or len(pixels)
        chunks = []
        for start in range(0, len(pixels), size):
            batch, exits = padded(pixels[start : start + size], size), []
            for stage in range(len(self._sessions)):
                probabilities, batch = self.run(stage, batch)
                exits.append(probabilities)
            chunks.append(np.stack(exits))
        return np.concatenate(chunks, axis=1)[:, : len(pixels)]


def padded(pixels: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
    """A batch of at least `size`, filled with its last picture."""
    return pixels if len(pixels) >= size else pixels.take(range(size), axis=0, mode="clip")
