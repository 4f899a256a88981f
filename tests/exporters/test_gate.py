import json
import shutil

import kit
import numpy as np
import pytest
from exporters.tiny import NORMALISED, answers, colour_model, exported, photo_folder, pictures, refusal

from edged.card import Preprocess, read_card
from edged.checkup import check_pool
from edged.errors import ModelError
from edged.models.network import Network
from edged_exporters import checks
from edged_exporters.checks import judge
from edged_exporters.pictures import sample


@pytest.fixture
def photos(tmp_path):
    return photo_folder(tmp_path / "photos")


def report(tmp_path, *options, **form):
    words = [*colour_model(tmp_path, **form), *NORMALISED, *options, "--out", tmp_path / "pool", "--json"]
    return json.loads(exported(*words))["models"][0]


def outputs(sure, changed=0):
    """One exit on 100 photos, of which the first `sure` are confident and the first `changed` get another answer."""
    rows = np.array([[0.8, 0.1, 0.1]] * sure + [[0.4, 0.3, 0.3]] * (100 - sure), np.float32)
    rows[:changed] = rows[:changed, ::-1]
    return rows[None]


@pytest.mark.parametrize(("changed", "speedup", "kept"), [(3, 1.1, True), (4, 3.0, False), (0, 1.09, False)])
def test_a_candidate_must_be_both_close_and_fast(changed, speedup, kept):
    verdict = judge(outputs(100), outputs(100, changed), speedup)
    assert (verdict.kept, verdict.agreement) == (kept, 1 - changed / 100)
    assert ("needed" in verdict.reason) != kept


def test_only_photos_where_fp32_is_confident_count():
    candidate = outputs(50)
    candidate[0, 50:] = [0, 0, 1]
    verdict = judge(outputs(50), candidate, 2.0)
    assert (verdict.kept, verdict.confident_photos) == (True, 50)


def test_the_exit_that_agrees_least_decides():
    assert judge(np.vstack([outputs(100)] * 2), np.vstack([outputs(100, 10), outputs(100)]), 2.0).agreement == 0.9


def test_nan_or_little_evidence_never_passes():
    assert "NaN" in judge(outputs(100), outputs(100) * np.nan, 2.0).reason
    assert not judge(outputs(9), outputs(9), 2.0).kept


@pytest.mark.parametrize("form", [{}, {"batch": 4}, {"nhwc": True}, {"head": "y = Softmax(logits)"}], ids=str)
def test_int8_that_passes_is_published_with_a_probe(tmp_path, photos, monkeypatch, form):
    monkeypatch.setattr(checks, "MIN_SPEEDUP", 0)
    model = report(tmp_path, "--int8", photos, **form)
    assert (model["precision"], model["int8"]["agreement"], model["int8"]["confident_photos"]) == ("int8", 1, 36)
    (graph,) = (tmp_path / "pool/colours").glob("*.onnx")
    assert b"QLinearConv" in graph.read_bytes()
    assert answers(graph.parent, pictures(6, seed=1))[0].argmax(1).tolist() == [0, 1, 2] * 2
    assert check_pool(tmp_path / "pool")[0].problems == []


def test_int8_that_is_too_slow_leaves_fp32_and_succeeds(tmp_path, photos, monkeypatch):
    monkeypatch.setattr(checks, "MIN_SPEEDUP", 1e9)
    model = report(tmp_path, "--int8", photos)
    assert "times as fast (under" in model["int8"]["reason"]
    assert (model["precision"], model["id"]) == ("fp32", report(tmp_path)["id"])


def test_int8_that_changes_answers_leaves_fp32(tmp_path, photos, monkeypatch):
    monkeypatch.setattr(checks, "MIN_SPEEDUP", 0)
    finer_than_a_byte = "k = Constant<value_float=200.0>() s = Mul(logits, k) w = Sin(s) y = Mul(w, k)"
    model = report(tmp_path, "--int8", photos, head=finer_than_a_byte)
    assert model["precision"] == "fp32"
    assert "under the 97% needed" in model["int8"]["reason"]


def test_a_few_photos_leave_fp32_and_say_so(tmp_path):
    assert (
        "6 different photos are too few"
        in report(tmp_path, "--int8", photo_folder(tmp_path / "few", 6))["int8"]["reason"]
    )


def test_a_folder_without_photos_is_an_error(tmp_path):
    words = colour_model(tmp_path)
    assert "no readable photo" in refusal(*words, *NORMALISED, "--int8", tmp_path, "--out", tmp_path / "pool")


def test_copies_and_stray_files_never_put_a_calibration_photo_in_the_test(photos):
    shutil.copytree(photos, photos.with_name("copies"))
    (photos / "notes.jpg").write_text("not a photo")
    drawn = sample(photos.parent, Preprocess(size=(16, 16), resize=(16, 16)))
    both = [pixels.tobytes() for pixels in (*drawn.calibration, *drawn.held_out)]
    assert len(both) == len(set(both)) == 48


def test_fp16_is_a_second_graph_for_a_gpu(tmp_path, photos, monkeypatch):
    monkeypatch.setattr(checks, "MIN_SPEEDUP", 0)
    model, folder = report(tmp_path, "--fp16", photos), tmp_path / "pool/colours"
    assert (model["precision"], model["cuda_precision"]) == ("fp32", "fp16")
    half, full = (answers(folder, pictures(6), cuda_graphs) for cuda_graphs in (True, False))
    assert 0 < np.abs(half - full).max() < 0.01


def test_when_fp16_fails_a_gpu_gets_fp32_and_not_int8(tmp_path, photos, monkeypatch):
    monkeypatch.setattr(checks, "MIN_SPEEDUP", 0)
    overflows = "k = Constant<value_float=1e6>() s = Mul(logits, k) y = Div(s, k)"
    model = report(tmp_path, "--int8", photos, "--fp16", photos, head=overflows)
    assert (model["precision"], model["cuda_precision"], model["fp16"]["kept"]) == ("int8", "fp32", False)
    assert "fp32" in read_card(tmp_path / "pool/colours").stages[0].cuda_graph.name


def test_a_graph_whose_answers_depend_on_the_batch_is_caught(tmp_path):
    card = kit.write_model(tmp_path, "m", side=16, before="Softmax<axis=0>")
    with pytest.raises(ModelError, match="moves to other classes"):
        checks.check_batching(Network.open(tmp_path / "m", card), pictures(4))
