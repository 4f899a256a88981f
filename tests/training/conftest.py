import numpy as np
import pytest
from kit import COLOURS
from PIL import Image


def _write_photos(folder, count, seed=0, labels=COLOURS):
    """Noisy pictures in class folders. Each leans toward its class's colour."""
    random = np.random.default_rng(seed)
    for channel, label in enumerate(labels):
        (folder / label).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            pixels = random.integers(0, 160, (32, 32, 3)) + random.integers(0, 40, 3) + 55 * np.eye(3)[channel]
            Image.fromarray(pixels.astype(np.uint8)).save(folder / label / f"{seed}-{index}.png")
    return folder


@pytest.fixture(scope="session")
def write_photos():
    return _write_photos


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    _write_photos(folder / "train", 50, seed=1)
    _write_photos(folder / "test", 8, seed=2)
    return folder


@pytest.fixture(scope="session")
def edged_train():
    """The command, in this process: importing torch takes longer than these runs."""
    from edged_training.cli import app

    return lambda *words: app([*map(str, words), "--device", "cpu", "--no-mixed-precision"], standalone_mode=False)
