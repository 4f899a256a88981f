"""The cache, residency and batching, on real graphs and with no server."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from kit import eventually, write_model

from edged.errors import ModelError
from edged.models.batching import Batcher, Seat
from edged.models.cache import GraphCache
from edged.models.machine import usable_cores
from edged.models.model import Runtime, load_model
from edged.models.network import Network
from edged.models.residency import Residency


def pixels(channel, level=220):
    return np.full((8, 8, 3), 40, np.uint8) + np.eye(3, dtype=np.uint8)[channel] * np.uint8(level - 40)


def load(folder, count=1, residency=None, max_batch=1, **graph):
    runtime = Runtime(GraphCache(folder / "cache", cuda=False), residency or Residency(), max_batch)
    cards = {f"m{number}": write_model(folder, f"m{number}", 10 + number, **graph) for number in range(count)}
    return [load_model(folder / name, card, runtime) for name, card in cards.items()]


def answer(model, channel=0):
    return model.run(Seat(pixels(channel)), 0).argmax()


def test_the_least_recently_used_model_goes_first(tmp_path):
    residency = Residency(max_models=2)
    models = load(tmp_path, 3, residency)
    for number in (0, 1, 0, 2):
        assert answer(models[number], number) == number
    assert [residency.holds(model.card.id) for model in models] == [True, False, True]


def test_a_model_in_use_is_never_evicted(tmp_path):
    residency = Residency(max_models=1)
    first, second = load(tmp_path, 2, residency)
    with ThreadPoolExecutor() as threads:
        with residency.lease(first.card.id, 1, lambda: Network.open(tmp_path / "m0", first.card)) as network:
            waiting = threads.submit(answer, second, 1)
            with pytest.raises(TimeoutError):
                waiting.result(0.2)
            assert network.predict(pixels(2)[None]).argmax() == 2
        assert waiting.result() == 1
    assert not residency.holds(first.card.id)


def test_the_budget_holds_under_many_threads(tmp_path):
    residency = Residency(max_bytes=4e6)
    models = load(tmp_path, 5, residency, ballast_mb=0.9)

    def use(number):
        with residency._changed:
            assert sum(model.size_bytes for model in models if residency.holds(model.card.id)) <= 4e6
        return answer(models[number % 5], number % 3) == number % 3

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(use, np.random.default_rng(0).permutation(200)))
    assert sum(model.size_bytes for model in models) > 4e6
    assert residency.evictions > 20


def test_memory_is_flat_over_a_thousand_evictions(tmp_path):
    residency, process = Residency(max_models=1), psutil.Process()
    models = load(tmp_path, 2, residency, ballast_mb=0.9)

    def cycle(count):
        for number in range(count):
            answer(models[number % 2])
        return np.array([process.memory_info().rss / 1e6, process.num_fds(), len(process.memory_maps(grouped=False))])

    before = cycle(50)
    assert (cycle(1000) - before < [5, 1, 10]).all()
    assert residency.evictions > 1000


def test_a_model_that_can_never_fit_is_refused_with_both_sizes(tmp_path):
    with pytest.raises(ModelError, match=r"needs \d+\.\d MB and the memory budget is 0.5 MB"):
        load(tmp_path, 1, Residency(max_bytes=500_000), ballast_mb=0.9)


def test_loading_counts_as_a_cost(tmp_path, monkeypatch):
    models, opened = load(tmp_path, 2, Residency(max_models=1)), GraphCache.open
    clock = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    monkeypatch.setattr(GraphCache, "open", lambda *given: clock.append(clock.pop() + 1) or opened(*given))
    for number in range(300):
        answer(models[number % 2])
    assert models[0].costs_ms[0] > 800


@pytest.mark.parametrize("name", ["graph.onnx", "weights.bin", "checksums.json"])
def test_a_sound_cache_is_kept_and_a_damaged_one_rebuilt(tmp_path, name):
    load(tmp_path, ballast_mb=0.1)
    (path,) = tmp_path.glob(f"cache/*/{name}")
    built, size = path.stat().st_mtime_ns, path.stat().st_size
    load(tmp_path, ballast_mb=0.1)
    assert path.stat().st_mtime_ns == built
    path.unlink()
    path.write_bytes(b"\xff" * size)
    assert answer(load(tmp_path, ballast_mb=0.1)[0], 1) == 1
    assert path.read_bytes() != b"\xff" * size


def test_a_cache_from_another_machine_is_not_used(tmp_path, monkeypatch):
    load(tmp_path)
    monkeypatch.setattr("onnxruntime.__version__", "0.1")
    load(tmp_path)
    assert len(list(tmp_path.glob("cache/*"))) == 2


class Gated:
    """A real network whose first run waits, so that the photos behind it form a batch."""

    def __init__(self, folder, poison=None, **graph):
        self.network = Network.open(folder / "model", write_model(folder, "model", **graph))
        self.runs, self.gate, self.poison = [], threading.Event(), poison

    def run(self, stage, batch):
        self.runs.append((stage, len(batch)))
        self.gate.wait()
        if self.poison is not None and (batch == self.poison).any():
            raise ModelError("poisoned")
        return self.network.run(stage, batch)

    def serve(self, photos, stages=1, max_size=4, pad_to=1):
        batcher = Batcher(self.run, max_size, pad_to)

        def visit(seat):
            return [batcher.exit(seat, stage).argmax() for stage in range(stages)]

        with ThreadPoolExecutor(len(photos)) as threads:
            futures = [threads.submit(visit, Seat(photo)) for photo in photos]
            eventually(lambda: self.runs and len(batcher._waiting) == len(photos) - 1)
            self.gate.set()
        return [future.exception() or future.result() for future in futures]


def test_a_batch_is_whatever_is_waiting(tmp_path):
    gated = Gated(tmp_path)
    assert gated.serve([pixels(number % 3) for number in range(7)]) == [[number % 3] for number in range(7)]
    assert gated.runs == [(0, 1), (0, 4), (0, 2)]


def test_a_later_stage_runs_once_for_its_batch(tmp_path):
    gated = Gated(tmp_path, stages=[10, np.eye(3)[[1, 2, 0]] * 10])
    assert gated.serve([pixels(number % 3) for number in range(4)], stages=2) == [[0, 1], [1, 2], [2, 0], [0, 1]]
    assert sorted(gated.runs) == [(0, 1), (0, 3), (1, 1), (1, 3)]


def test_one_bad_photo_never_fails_its_batch(tmp_path):
    results = Gated(tmp_path, poison=99).serve([pixels(0), pixels(1), pixels(1, 99), pixels(2)])
    assert isinstance(results.pop(2), ModelError)
    assert results == [[0], [1], [2]]


def test_a_fixed_batch_is_padded(tmp_path):
    (model,) = load(tmp_path, batch=4, card={"batch": 4}, max_batch=8)
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(lambda number: answer(model, number % 3), range(30))) == [0, 1, 2] * 10


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("3:cpu,cpuacct:/docker/x", {"cpu,cpuacct/cpu.cfs_quota_us": "200", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_threads_fit_the_cpu_quota(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == cores
