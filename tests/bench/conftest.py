import os
import subprocess
import sys
from pathlib import Path

import pytest
from kit import COLOURS, photo


@pytest.fixture(scope="session")
def bench():
    """Runs `edged-bench` to its end."""

    def run(*words, code=0):
        command = [sys.executable, "-m", "edged_bench", *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=240, check=False)
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Twelve distinct photos in class folders, 500 pixels wide. One in four is filed under the wrong colour."""
    folder = tmp_path_factory.mktemp("photos")
    for index, colour in enumerate(COLOURS):
        (folder / colour).mkdir()
        for number in range(4):
            shown = COLOURS[index - 1] if number == 0 else colour
            (folder / colour / f"{number}.jpg").write_bytes(photo(shown, (500, 20 + number), "JPEG"))
    return folder


@pytest.fixture(scope="session")
def peers():
    if not (folder := os.environ.get("RACE_PEERS")):
        pytest.skip("needs RACE_PEERS: the folder that bench/peers.sh filled")
    return Path(folder).absolute()
