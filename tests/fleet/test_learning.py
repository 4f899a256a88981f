import json
import subprocess
import sys

import pytest
from kit import SHARED

RECORDING = SHARED / "data/replay/sports15.npz"


def bench(*words):
    command = [sys.executable, "-m", "edged_bench", *map(str, words)]
    return json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


@pytest.mark.skipif(not RECORDING.exists(), reason="needs recorded outputs")
@pytest.mark.usefixtures("start_store")
def test_three_replicas_learn_as_one_daemon_does():
    found = bench("fleet-replay", RECORDING, "--seeds", 2)
    one, sharing = found["one"], found["sharing"]
    assert sharing["accuracy"] > one["accuracy"] - 0.01
    assert sharing["mean_cost_ms"] < 1.3 * one["mean_cost_ms"]  # Two seeds are noisy. Audits are not.
    assert sharing["audits"] == pytest.approx(one["audits"], rel=0.25)
    assert found["apart"]["audits"] > 1.3 * sharing["audits"]
