import json
import sys

import kit
import numpy as np
import pytest
from bandit.worlds import invent

from edged_bench.cli import main
from edged_bench.replay.hindsight import Hindsight
from edged_bench.replay.recording import Recording

ARRAYS = invent([3, 3.5, 4], [1, 7, 16], photos=300)


@pytest.fixture
def bench(monkeypatch, capsys):
    def run(*words, code=0):
        monkeypatch.setattr(sys, "argv", ["edged-bench", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        assert stop.value.code == code, printed.err
        return printed.err if code else printed.out

    return run


@pytest.fixture
def file(tmp_path):
    np.savez(tmp_path / "outputs.npz", **ARRAYS)
    return tmp_path / "outputs.npz"


def test_replay_charges_for_every_run_and_repeats_by_seed(bench, file):
    def figures(*flags):
        found = json.loads(bench("replay", file, "--requests", 500, "--json", *flags))
        return found["accuracy"], found["mean_cost_ms"]

    assert figures("--policy", "all")[1] == 24
    assert figures("--policy", "oracle", "--ensemble-size", 1)[1] == 16
    assert figures("--seed", 3) == figures("--seed", 3) != figures("--seed", 4)


def test_hindsight_finds_the_best_fixed_choices():
    recording = Recording.of(ARRAYS)
    single, ensemble, cascade = Hindsight(recording).baselines(3).values()
    assert single == ("model-2", recording.accuracy.max(), 16)
    assert ensemble.accuracy == (recording.probabilities.mean(axis=0).argmax(axis=1) == recording.labels).mean()
    assert cascade.accuracy >= ensemble.accuracy - 0.005
    assert 1 < cascade.mean_cost_ms < ensemble.mean_cost_ms == 24


def test_a_study_prints_its_tables_and_draws_its_figures(bench, file, tmp_path):
    pytest.importorskip("matplotlib")
    printed = bench("replay", file, "--requests", 200, "--study", tmp_path / "study.png")
    assert all(row in printed for row in ("| ucb1 |", "| Mistakes only |", "| fixed cascade: ", "goes bad"))
    assert (tmp_path / "study.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"labels": ARRAYS["labels"] + 5}, "labels must be under 10"),
        ({"logits": ARRAYS["logits"] * np.nan}, "NaN"),
        ({"cost_ms": np.ones(2)}, "cost_ms must have shape (3,)"),
        ({"stage": np.array([0, 2, 0])}, "must follow the stage before it"),
        ({"format": 2}, "upgrade edged"),
    ],
)
def test_a_bad_recording_is_refused_by_its_cause(bench, file, changes, cause):
    np.savez(file, **ARRAYS | changes)
    assert cause in bench("replay", file, code=1)


def test_a_file_that_is_no_recording_is_refused(bench, file):
    file.write_bytes(file.read_bytes()[:500])
    assert "is not a recording" in bench("replay", file, code=1)


def test_record_writes_what_replay_reads_and_skips_what_is_no_photo(bench, tmp_path):
    kit.write_model(tmp_path / "pool", "exits", stages=[2, 9])
    kit.write_model(tmp_path / "pool", "swapped", np.eye(3)[[1, 0, 2]] * 4)
    for colour in kit.COLOURS:
        (folder := tmp_path / "photos" / colour).mkdir(parents=True)
        (folder / "photo.jpg").write_bytes(kit.photo(colour))
    (folder / "notes.txt").write_text("not a photo")
    words = "record", tmp_path / "pool", tmp_path / "photos", "--out", tmp_path / "new.npz"
    assert "Recorded 3 of 4" in bench(*words)
    recording = Recording.read(tmp_path / "new.npz")
    assert recording.names == ["exits", "exits", "swapped"]
    assert recording.accuracy[:, 0] == pytest.approx([1, 1 / 3])
    assert "best single model: 100.00%" in bench("replay", tmp_path / "new.npz", "--requests", 50)
    assert "a new file" in bench(*words, code=1)


def test_a_live_daemon_shows_its_saving_in_status(tmp_path):
    kit.write_model(tmp_path / "pool", "cheap", 12)
    kit.write_model(tmp_path / "pool", "dear", 13, ballast_mb=10)
    kit.write_model(tmp_path / "pool", "dearer", 14, ballast_mb=15)
    colours = np.random.default_rng(0).integers(0, 256, (600, 3))
    with kit.daemon(tmp_path / "pool") as (_, client):
        right, runs = [], []
        for colour in colours:
            answer = client.infer(kit.photo(tuple(colour.tolist())))
            client.feedback(answer.ticket, class_index=int(colour.argmax()))
            right.append(answer.predictions[0].class_index == colour.argmax())
            runs.append(len(answer.models))
        status = client.status()
    assert np.mean(right) > 0.95
    assert np.mean(runs[-200:]) < 1.6
    assert status.mean_cost_ms < status.ensemble_cost_ms / 2
    assert {cell.plan[0] for cell in status.cells} == {"cheap"}
