import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from kit import COLOURS, daemon
from safetensors.torch import load_file

from edged.card import read_card
from edged.errors import InvalidInputError, ModelError
from edged.models.network import Network
from edged_exporters import export
from edged_exporters.from_run import sources
from edged_training import equations, joint
from edged_training.dataset import survey
from edged_training.pixels import load
from edged_training.run import Run

RECIPE = ["--width", "0.06", "--networks", "2", "--epochs", "3", "--batch-size", "16", "--learning-rate", "0.05"]
NAMES = ["resnet18-x0.06-1", "resnet18-x0.06-2"]


@pytest.fixture(scope="module")
def run(data, tmp_path_factory, edged_train):
    folder = tmp_path_factory.mktemp("run")
    edged_train("joint", data, "--out", folder, *RECIPE)
    return Run(folder)


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    export(sources(run.folder), folder)
    return folder


def score(run, name="ensemble"):
    (test,) = (column for column in json.loads(run.results.read_bytes())["scores"] if column["split"] == "test")
    return test["models"][name]


def command(data, folder):
    return ["-m", "edged_training", "joint", data, "--out", folder, *RECIPE, "--device", "cpu", "--no-mixed-precision"]


def test_a_run_learns_and_scores_each_class(run):
    assert score(run)["accuracy"] > 0.8
    assert {label: counts["photos"] for label, counts in score(run)["classes"].items()} == dict.fromkeys(COLOURS, 8)
    assert len(score(run, NAMES[0])["exits"]) == 4
    assert not run.unfinished.exists()


def test_the_daemon_serves_the_joint_decision_that_torch_computes(run, exported, data):
    manifest, examples = run.manifest(), survey(data, 0).splits["test"]
    expected = torch.zeros(len(examples), 3)
    for model in manifest.models:
        network = run.network(manifest, model)
        with torch.no_grad():
            heads = network(network.normalise(torch.from_numpy(load(examples, model.preprocess))))
        own, *added = (head.softmax(1) for head in reversed(heads))
        expected += model.vote_weight * (own + 0.5 * sum(head / np.e**m for m, head in enumerate(added, 1)))

    with daemon(exported, "--policy", "all") as (_, client):
        answers = [client.infer(example.path) for example in examples]
    served = [[p.score for p in sorted(answer.predictions, key=lambda p: p.class_index)] for answer in answers]
    np.testing.assert_allclose(served, expected / expected.sum(1, keepdim=True), atol=1e-5)


def test_each_card_holds_what_its_model_says_of_the_validation_photos(exported, data):
    dataset = survey(data, 0.1)
    for name in NAMES:
        card = read_card(exported / name)
        said = Network.open(exported / name, card).predict(load(dataset.splits["validation"], card.preprocess))
        with np.load(exported / name / card.prior.name) as prior:
            assert prior["labels"].tolist() == dataset.classes("validation")
            np.testing.assert_allclose(np.exp(prior["logits"]), said, atol=2e-3)


def test_the_next_network_weighs_the_photos_that_the_last_got_wrong(data, tmp_path, edged_train, monkeypatch):
    trainers, new_trainer = [], joint.new_trainer
    monkeypatch.setattr(joint, "new_trainer", lambda *given: trainers.append(new_trainer(*given)) or trainers[-1])
    edged_train("joint", data, "--out", tmp_path, "--width", 0.03, "--networks", 2, "--epochs", 1, "--batch-size", 32)
    first, second = trainers
    with torch.no_grad():
        heads = first.network(first.network.normalise(torch.tensor(np.array(first.lesson.pixels))))
    output = equations.joint_output([head.softmax(1) for head in heads], equations.exit_weights(4))
    right = output.argmax(1).numpy() == first.lesson.labels
    assert set(first.lesson.photo_weights) == {1}
    assert second.lesson.photo_weights[right].max() < 1 < second.lesson.photo_weights[~right].min()


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(run, data, tmp_path, edged_train, capsys):
    with subprocess.Popen([sys.executable, *command(data, tmp_path)], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if f"{NAMES[0]}: epoch 1 of" in line)
        process.kill()
    with pytest.raises(InvalidInputError, match="has not finished"):
        sources(tmp_path)
    edged_train("joint", data, "--out", tmp_path, *RECIPE)
    assert f"{NAMES[0]}: resuming after epoch" in capsys.readouterr().err
    for name in NAMES:
        torch.testing.assert_close(load_file(Run(tmp_path).weights(name)), load_file(run.weights(name)), rtol=0, atol=0)


def test_two_processes_train_one_run(data, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
    launch += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    done = subprocess.run([*launch, *command(data, tmp_path)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("on 2 x cpu") == 1
    assert score(Run(tmp_path))["accuracy"] > 0.8
    assert [source.name for source in sources(tmp_path)] == NAMES


def test_repeating_a_finished_run_trains_nothing(run, data, edged_train, capsys):
    edged_train("joint", data, "--out", run.folder, *RECIPE)
    printed = capsys.readouterr()
    assert "ensemble" in printed.out
    assert "epoch" not in printed.err


def test_a_run_never_overwrites_another_or_a_users_files(run, data, tmp_path, edged_train, write_photos):
    (tmp_path / "thesis.tex").touch()
    for photos, out, more, complaint in [
        (data, run.folder, ["--seed", 1], "seed 0, not 1"),
        (write_photos(tmp_path / "others", 3), run.folder, [], "other photos"),
        (data, tmp_path, [], "neither empty nor a run"),
        (data, data / "run", [], "would be read as a class"),
    ]:
        with pytest.raises(InvalidInputError, match=complaint):
            edged_train("joint", photos, "--out", out, *RECIPE, *more)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [(["--width", 0], "width"), (["--width", "nan"], "width"), (["--learning-rate", 1e30], "diverged")],
)
def test_a_bad_setting_is_named(data, tmp_path, edged_train, options, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        edged_train("joint", data, "--out", tmp_path, *RECIPE, *options)


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("run.json", '{"format": 2}', "upgrade edged"),
        ("run.json", '{"format": 1}', "not a valid manifest"),
        (f"{NAMES[0]}.safetensors", "half", "damaged"),
        ("validation.safetensors", "", "damaged"),
    ],
)
def test_a_damaged_run_is_not_exported(run, tmp_path, name, content, complaint):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    (folder / name).write_text(content)
    with pytest.raises((InvalidInputError, ModelError), match=complaint):
        sources(folder)
