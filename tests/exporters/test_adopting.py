import json
import subprocess
import sys

import kit
import numpy as np
import onnx
import pytest
from exporters.tiny import MEAN, NORMALISED, STD, answers, colour_model, exported, graph, pictures, refusal, softmax

from edged.card import Preprocess, read_card

IMAGES = pictures(5)
LOGITS = 2 * (IMAGES.mean((1, 2)) / 255 - MEAN) / STD
BATCH_OF_ONE = "y = Reshape(logits, one_row)"


@pytest.mark.parametrize(
    ("form", "options", "batch"),
    [
        ({}, [], None),
        ({"nhwc": True}, [], None),
        ({"batch": 1}, [], 1),
        ({"batch": 4, "nhwc": True}, [], 4),
        ({"head": BATCH_OF_ONE}, [], 1),
        ({"head": "y = Softmax(logits)"}, [], None),
        ({"head": "y = LogSoftmax(logits)"}, [], None),
        ({"head": "y = Identity(p)", "gives": "float[N,3,1,1] y"}, [], None),
        ({"head": "probabilities = Softmax(logits)", "gives": "float[N,3] probabilities"}, [], None),
        ({"head": "y = Neg(logits)", "gives": "float[N,3] y, float[N,3] logits"}, ["--output", "logits"], None),
        ({"external": True}, [], None),
        ({"opset": 9}, [], None),
        ({"dtype": "double"}, [], None),
        ({"side": "S"}, ["--size", "16"], None),
    ],
    ids=str,
)
def test_each_form_of_a_model_gives_the_same_answers(tmp_path, form, options, batch):
    exported(*colour_model(tmp_path, **form), *NORMALISED, *options, "--out", tmp_path / "pool")
    assert read_card(tmp_path / "pool/colours").batch == batch
    assert answers(tmp_path / "pool/colours", IMAGES)[0] == pytest.approx(softmax(LOGITS), abs=1e-4)


@pytest.mark.parametrize("nhwc", [False, True])
@pytest.mark.parametrize(("dtype", "options"), [("uint8", []), ("float", ["--mean", "0", "--std", "1/255"])])
def test_a_model_of_raw_pixels_gets_them_unchanged(tmp_path, nhwc, dtype, options):
    exported(*colour_model(tmp_path, gain=0.02, nhwc=nhwc, dtype=dtype), *options, "--out", tmp_path / "pool")
    assert answers(tmp_path / "pool/colours", IMAGES)[0] == pytest.approx(softmax(IMAGES.mean((1, 2)) / 50), abs=1e-4)


def test_a_bgr_model_gets_blue_first(tmp_path):
    exported(*colour_model(tmp_path), *NORMALISED, "--bgr", "--out", tmp_path / "pool")
    wanted = softmax(2 * (IMAGES.mean((1, 2))[:, ::-1] / 255 - MEAN) / STD)
    assert answers(tmp_path / "pool/colours", IMAGES)[0] == pytest.approx(wanted, abs=1e-4)


def test_a_grey_model_gets_luma(tmp_path):
    words = colour_model(tmp_path)
    body = "p = GlobalAveragePool(x) f = Flatten(p) y = MatMul(f, w)"
    onnx.save(graph("float[N,1,16,16] x", "float[N,3] y", body, w=[[-4.0, 0, 4]]), tmp_path / "colours.onnx")
    exported(*words, "--mean", "0", "--std", "1", "--out", tmp_path / "pool")
    luma = IMAGES.mean((1, 2)) @ [0.299, 0.587, 0.114] / 255
    assert answers(tmp_path / "pool/colours", IMAGES)[0] == pytest.approx(softmax(np.outer(luma, [-4, 0, 4])), abs=1e-4)


def test_labels_in_another_order_are_served_in_the_pools(tmp_path):
    pool = tmp_path / "pool"
    kit.write_model(pool, "first", 0.01)
    exported(*colour_model(tmp_path, order=(2, 0, 1)), *NORMALISED, "--out", pool)
    assert kit.edged("check", pool).returncode == 0
    with kit.daemon(pool, "--policy", "all") as (_, client):
        assert tuple(kit.best(client.infer(kit.photo(colour))) for colour in kit.COLOURS) == kit.COLOURS


def test_the_options_reach_the_card(tmp_path):
    options = ["--resize", "20x24", "--stretch", "--interpolation", "lanczos", "--name", "mine", "--json"]
    report = json.loads(exported(*colour_model(tmp_path), *NORMALISED, *options, "--out", tmp_path / "pool"))
    card = read_card(tmp_path / "pool/mine")
    assert card.preprocess == Preprocess(size=(16, 16), resize=(20, 24), stretch=True, interpolation="lanczos")
    assert [(model["name"], model["id"], model["int8"]) for model in report["models"]] == [("mine", card.id, None)]


def test_adoption_never_imports_torch(tmp_path):
    script = "import sys; sys.modules['torch'] = None; from edged_exporters.cli import main; main()"
    command = [sys.executable, "-c", script, "--out", tmp_path / "pool"]
    subprocess.run([*command, *colour_model(tmp_path), *NORMALISED], check=True)
    assert read_card(tmp_path / "pool/colours").labels == kit.COLOURS
    assert "train extra" in subprocess.run([*command, "timm:resnet18"], capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("form", "options", "advice"),
    [
        ({}, [], "Add --mean and --std"),
        ({}, ["--mean", "124,116,104", "--std", "58"], "divide pixel values by 255"),
        ({}, ["--mean", "half", "--std", "1"], "--mean takes numbers"),
        ({}, [*NORMALISED, "--size", "32"], "the model takes 16x16"),
        ({}, [*NORMALISED, "--resize", "8"], "must fit inside"),
        ({}, [*NORMALISED, "--name", "../up"], "cannot name a model"),
        ({}, [*NORMALISED, "--int8", "nowhere"], "nowhere is not a folder"),
        ({"dtype": "uint8"}, NORMALISED, "leave out --mean"),
        ({"dtype": "int32"}, NORMALISED, "float or uint8"),
        ({"side": "S"}, NORMALISED, "add --size"),
        ({"side": 3}, NORMALISED, "add --layout"),
        ({"head": "y = Sigmoid(logits)"}, NORMALISED, "add --scores"),
        ({"head": "y = Softmax(logits)"}, [*NORMALISED, "--scores", "logits"], "sum to 1"),
        ({"head": "y = Neg(logits)", "gives": "float[N,3] y, float[N,3] logits"}, NORMALISED, "with --output"),
        ({"head": "y = Concat<axis=1>(logits, logits)", "gives": "float[N,6] y"}, NORMALISED, "'y' has 6"),
        ({"gain": np.nan}, NORMALISED, "NaN"),
    ],
    ids=str,
)
def test_what_cannot_be_known_or_is_wrong_is_named(tmp_path, form, options, advice):
    assert advice in refusal(*colour_model(tmp_path, **form), *options, "--out", tmp_path / "pool")
    assert not (tmp_path / "pool").exists()


@pytest.mark.parametrize("lost", ["colours.onnx", "colours.txt", "weights.bin"])
def test_a_missing_file_is_named(tmp_path, lost):
    words = colour_model(tmp_path, external=True)
    (tmp_path / lost).unlink()
    assert lost in refusal(*words, *NORMALISED, "--out", tmp_path / "pool")


def test_a_file_that_is_not_onnx_is_refused(tmp_path):
    words = colour_model(tmp_path)
    (tmp_path / "colours.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "cannot load" in refusal(*words, *NORMALISED, "--out", tmp_path / "pool")
