"""CUDA against the CPU, and as much of its path as runs without a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kit import best, daemon, photo, refusal, write_model

from edged.errors import ModelError
from edged.models.cache import GraphCache
from edged.models.machine import use_cuda
from edged.models.model import Runtime, load_model
from edged.models.network import Network
from edged.models.residency import Residency

needs_gpu = pytest.mark.skipif(not use_cuda("auto"), reason="needs a GPU")


def test_cuda_without_a_gpu_is_an_error_and_auto_takes_the_cpu(pool, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "needs a working GPU" in refusal("serve", pool, "--listen", "127.0.0.1:0", "--device", "cuda")
    with daemon(pool, "--device", "auto") as (_, client):
        assert client.status().device == "cpu"


def test_an_int8_graph_is_never_handed_to_cuda(tmp_path):
    card = write_model(tmp_path, "model", card={"precision": "int8"})
    with pytest.raises(ModelError, match="--fp16"):
        load_model(tmp_path / "model", card, Runtime(GraphCache(tmp_path / "cache", cuda=True), Residency()))


def test_io_binding_passes_features_between_stages(tmp_path):
    card = write_model(tmp_path, "model", stages=[3, 6, 9])
    pixels = np.random.default_rng(0).integers(0, 256, (5, 8, 8, 3), np.uint8)
    network = Network.open(tmp_path / "model", card)
    expected, network._device = network.predict(pixels), "cpu"
    assert network.run(0, pixels)[1].device_name() == "cpu"
    np.testing.assert_array_equal(network.predict(pixels), expected)


@needs_gpu
def test_features_stay_on_the_device_between_stages(tmp_path):
    card = write_model(tmp_path, "model", stages=[3, 6, 9])
    pixels = np.random.default_rng(0).integers(0, 256, (5, 8, 8, 3), np.uint8)
    gpu, cpu = (Network.open(tmp_path / "model", card, cuda=cuda) for cuda in (True, False))
    assert gpu.run(0, pixels)[1].device_name() == "cuda"
    np.testing.assert_allclose(gpu.predict(pixels), cpu.predict(pixels), atol=2e-3)


@needs_gpu
@pytest.mark.parametrize("residency", ["resident", "lazy"])
def test_batches_on_cuda_give_each_photo_the_answer_of_the_cpu(pool, residency):
    write_model(pool, "staged", stages=[3, 6, 9])
    photos = [photo(tuple(colour)) for colour in np.random.default_rng(0).integers(0, 256, (200, 3)).tolist()]

    def scores(device):
        flags = ["--policy", "all", "--device", device, "--residency", residency]
        with daemon(pool, *flags) as (_, client), ThreadPoolExecutor(24) as threads:
            assert client.status().device == device
            answers = threads.map(client.infer, photos)
            return [[one.score for one in sorted(a.predictions, key=lambda one: one.class_index)] for a in answers]

    np.testing.assert_allclose(scores("cuda"), scores("cpu"), atol=2e-3)


@needs_gpu
def test_a_photo_that_gives_nan_spoils_no_other_in_its_batch(tmp_path):
    write_model(tmp_path / "pool", "fragile", before="Sqrt")
    write_model(tmp_path / "pool", "sturdy")
    with (
        daemon(tmp_path / "pool", "--policy", "all", "--device", "cuda") as (_, client),
        ThreadPoolExecutor(16) as threads,
    ):
        answers = threads.map(client.infer, [photo((220, 0, 0)), photo("blue")] * 50)
        assert [(best(answer), len(answer.models)) for answer in answers] == [("red", 1), ("blue", 2)] * 50
