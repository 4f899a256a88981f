"""This machine's copies of a pool's graphs, saved already optimised and with their weights ready to map.

Such a graph opens in milliseconds. The daemon runs only these copies, so overwriting a pool's file cannot hurt it.
"""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime as ort

from edged.card import File
from edged.errors import ModelError
from edged.models.machine import machine_id
from edged.models.network import open_session, session_options

_GRAPH, _WEIGHTS, _CHECKSUMS = "graph.onnx", "weights.bin", "checksums.json"
_IN_PROCESS_BYTES = 1_000_000  # Optimising takes several times a graph's size, so larger ones get their own process.


class GraphCache:
    def __init__(self, folder: Path, cuda: bool) -> None:
        self.cuda = cuda
        self._folder = folder
        self._machine = "cuda" if cuda else machine_id()

    def prepare(self, source: Path, graph: File) -> int:
        """Make sure of a sound copy of `source/graph`, and return its size in bytes."""
        entry = self._entry(graph)
        if not _is_sound(entry):
            self._build(source, graph, entry)
        return sum(path.stat().st_size for path in entry.iterdir())

    def open(self, graph: File) -> ort.InferenceSession:
        options = session_options()
        if not self.cuda:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            _share_working_memory(options)
        return open_session(self._entry(graph) / _GRAPH, options, self.cuda)

    def keep_only(self, graphs: Iterable[File]) -> None:
        wanted = {self._entry(graph) for graph in graphs}
        for entry in set(self._folder.glob("edged-*")) - wanted:
            shutil.rmtree(entry, ignore_errors=True)

    def _entry(self, graph: File) -> Path:
        return self._folder / f"edged-{graph.sha256[:16]}-{self._machine}"

    def _build(self, source: Path, graph: File, entry: Path) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="edged-", dir=self._folder) as scratch:
            copy, draft = Path(scratch, "copy.onnx"), Path(scratch, "draft")
            draft.mkdir()
            shutil.copyfile(source / graph.name, copy)
            graph.verify(copy)  # The copy, since the original may change at any moment.
            if self.cuda:
                copy.rename(draft / _GRAPH)
            elif copy.stat().st_size <= _IN_PROCESS_BYTES:
                _optimise(copy, draft)
            else:
                _optimise_apart(copy, draft)
            (draft / _CHECKSUMS).write_text(_checksums(draft))
            if not _is_sound(entry):  # Two models may share a graph.
                shutil.rmtree(entry, ignore_errors=True)
                draft.rename(entry)


def _checksums(entry: Path) -> str:
    return json.dumps([_checksum(path) for path in (entry / _GRAPH, entry / _WEIGHTS) if path.exists()])


def _checksum(path: Path) -> str:
    """A hash of each block's sum. It finds damage, not forgery, and is quick enough for gigabytes at every start."""
    digest, blocks = hashlib.sha256(b"%d" % path.stat().st_size), np.zeros((64, 512), np.uint64)
    with path.open("rb") as file:
        while file.readinto(blocks.data):
            digest.update(blocks.sum(axis=1).tobytes())
    return digest.hexdigest()


def _is_sound(entry: Path) -> bool:
    saved = entry / _CHECKSUMS
    return saved.exists() and saved.read_bytes() == _checksums(entry).encode()


def _optimise(graph: Path, folder: Path) -> None:
    options = session_options()
    options.optimized_model_filepath = str(folder / _GRAPH)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", _WEIGHTS)
    options.add_session_config_entry("session.save_external_prepacked_constant_initializers", "1")
    open_session(graph, options)


def _optimise_apart(graph: Path, folder: Path) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(graph), str(folder)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise ModelError(done.stderr.strip()[-500:] or f"optimising the graph ended with code {done.returncode}")


def _share_working_memory(options: ort.SessionOptions) -> None:
    """One arena serves all sessions, so working memory grows with the cores and not with the models."""
    _register_arena()
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")


@cache
def _register_arena() -> None:
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({}))


if __name__ == "__main__":
    try:
        _optimise(Path(sys.argv[1]), Path(sys.argv[2]))
    except ModelError as error:
        sys.exit(str(error))
