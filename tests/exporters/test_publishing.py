import errno
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import kit
import pytest
from exporters.tiny import MEAN, NORMALISED, STD, colour_model, contents, exported, refusal

from edged.card import CARD_FILE, model_folders, read_card
from edged_exporters import export
from edged_exporters.adopting import Hints, adopt


def draft(folder, name, gain=2.0, order=(0, 1, 2)):
    colour_model(folder, name, gain=gain, order=order)
    return adopt(folder / f"{name}.onnx", kit.COLOURS, Hints(mean=MEAN.tolist(), std=STD.tolist()))


def names(pool):
    return [folder.name for folder in model_folders(pool)]


@pytest.fixture
def pool(tmp_path):
    export([draft(tmp_path, "one", 1.0), draft(tmp_path, "two", 2.0)], tmp_path / "pool")
    return tmp_path / "pool"


def test_a_model_that_differs_from_its_original_fails_and_changes_nothing(tmp_path, pool):
    before = contents(pool)
    mixes_pictures = "m = ReduceMean<axes=[0]>(logits) y = Add(logits, m)"
    assert "differs from the original" in refusal(
        *colour_model(tmp_path, "one", head=mixes_pictures), *NORMALISED, "--out", pool
    )
    assert contents(pool) == before


def test_a_failure_at_any_rename_leaves_the_pool_as_it_was(tmp_path, pool, monkeypatch):
    before, models, replace = contents(pool), [draft(tmp_path, "one", 3.0), draft(tmp_path, "new", 4.0)], os.replace
    for failing in itertools.count():
        calls = itertools.count()

        def full_disk(*paths, calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            replace(*paths)

        monkeypatch.setattr(os, "replace", full_disk)
        try:
            export(models, pool, replace=True)
        except OSError:
            assert contents(pool) == before
        else:
            break
    assert failing == 5  # A graph, a probe and a card, the new folder, and the retired one.
    assert names(pool) == ["new", "one"]


def test_exporting_the_same_model_again_changes_no_byte(tmp_path, pool):
    before = contents(pool)
    export(draft(tmp_path, "one", 1.0), pool)
    assert contents(pool) == before


def test_a_new_version_removes_its_old_files_and_nobody_elses(tmp_path, pool):
    (pool / "one/notes.txt").write_text("mine")
    (pool / "photos").mkdir()
    export(draft(tmp_path, "one", 5.0), pool, replace=True)
    named = {file.name for file in read_card(pool / "one").files()}
    assert {path.name for path in (pool / "one").iterdir()} == {*named, CARD_FILE, "notes.txt"}
    assert names(pool) == ["one", "photos"]


def test_other_labels_need_replace(tmp_path, pool):
    words = [*colour_model(tmp_path), *NORMALISED, "--out", pool]
    (tmp_path / "colours.txt").write_text("red\ngreen\nteal")
    assert "only in the model: 'teal'; only in the pool: 'blue'" in refusal(*words)
    exported(*words, "--replace")
    assert names(pool) == ["colours"]


@pytest.mark.parametrize(("out", "cause"), [("one", "one model's folder"), ("one/card.json", "is a file")])
def test_a_pool_must_be_a_pool(tmp_path, pool, out, cause):
    assert cause in refusal(*colour_model(tmp_path), *NORMALISED, "--out", pool / out)


def test_exports_into_one_pool_may_run_at_once(tmp_path):
    drafts = [draft(tmp_path, f"m{index}", index + 1.0) for index in range(4)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda model: export(model, tmp_path / "pool"), drafts))
    assert names(tmp_path / "pool") == ["m0", "m1", "m2", "m3"]


def test_a_daemon_takes_up_each_new_version_and_fails_no_request(tmp_path):
    pool = tmp_path / "pool"
    export(draft(tmp_path, "only"), pool)
    with kit.daemon(pool, "--policy", "all") as (_, client):
        for order, answer in [((1, 0, 2), "green"), ((2, 1, 0), "blue"), ((0, 1, 2), "red")]:
            export(draft(tmp_path, "only", order=order), pool)
            kit.eventually(lambda answer=answer: kit.best(client.infer(kit.photo("red"))) == answer)
