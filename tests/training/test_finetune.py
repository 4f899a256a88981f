import json

import numpy as np
import pytest
import timm
import torch
from pytest import approx

from edged.card import read_card
from edged.errors import InvalidInputError
from edged.models.network import Network
from edged_exporters import export
from edged_exporters.from_run import sources
from edged_training import backbones, extraction, probing
from edged_training.dataset import survey
from edged_training.devices import Devices
from edged_training.pixels import load
from edged_training.run import Run

TINY = "test_resnet.r160_in1k"
CPU = Devices(torch.device("cpu"), torch.float32)


@pytest.fixture(autouse=True)
def no_hub(monkeypatch):
    """Backbones get seeded random weights, which keep enough of a colour to tell it, and take small pictures."""
    create, preprocess_of = timm.create_model, backbones.preprocess_of

    def seeded(name, pretrained, **options):
        torch.manual_seed(0)
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", seeded)
    small = {"size": (64, 64), "resize": (64, 64)}
    monkeypatch.setattr(backbones, "preprocess_of", lambda name: preprocess_of(name).model_copy(update=small))


def scores(folder, split="test"):
    columns = json.loads(Run(folder).results.read_bytes())["scores"]
    return {column["resolution"]: column["models"] for column in columns if column["split"] == split}


def first_layer(source):
    return next(source.stages[0].parameters())


def test_the_exported_pool_is_as_accurate_as_the_run_reports(data, tmp_path, edged_train):
    edged_train("finetune", data, "--out", tmp_path / "run", "--backbone", TINY)
    export(sources(tmp_path / "run"), tmp_path / "pool")
    dataset, card = survey(data, 0.1), read_card(tmp_path / "pool" / TINY)
    (served,) = Network.open(tmp_path / "pool" / TINY, card).predict(load(dataset.splits["test"], card.preprocess))
    accuracy = np.mean(served.argmax(1) == dataset.classes("test"))
    assert accuracy == approx(scores(tmp_path / "run")["full"][TINY]["accuracy"])
    assert accuracy > 0.8


def test_whole_changes_the_backbone_and_exits_cut_it_in_three(data, tmp_path, edged_train):
    edged_train("finetune", data, "--out", tmp_path, "--backbone", TINY, "--exits", "--whole", "--batch-size", 10)
    (source,) = sources(tmp_path)
    assert len(source.stages) == 3
    assert not first_layer(source).equal(next(backbones.build(TINY, 3, exits=True, pretrained=True).parameters()))
    assert min(scores(tmp_path)["full"][TINY]["exits"]) > 0.6


def test_three_resolutions_give_three_models_each_scored_at_all(data, tmp_path, edged_train):
    edged_train("finetune", data, "--out", tmp_path, "--backbone", f"timm:{TINY}", "--three-resolutions")
    names = [TINY, f"{TINY}-150x80", f"{TINY}-300x150"]
    assert [source.name for source in sources(tmp_path)] == names
    table = {resolution: list(models) for resolution, models in scores(tmp_path).items()}
    assert table == {resolution: [*names, "ensemble"] for resolution in ("full", "150x80", "300x150")}


def test_a_stopped_run_reads_no_photo_through_the_backbone_twice(data, tmp_path, edged_train, monkeypatch):
    exact, seen = extraction.exact, []

    def stopping(network, devices):
        def extract(pixels):
            seen.append(len(pixels))
            if len(seen) == 3:
                raise RuntimeError("stopped")
            return exact(network, devices)(pixels)

        return extract

    monkeypatch.setattr(extraction, "exact", stopping)
    with pytest.raises(RuntimeError, match="stopped"):
        edged_train("finetune", data, "--out", tmp_path, "--backbone", TINY)
    edged_train("finetune", data, "--out", tmp_path, "--backbone", TINY)
    train, validation, test = (len(survey(data, 0.1).splits[split]) for split in ("train", "validation", "test"))
    assert seen == [train, train, validation, validation, test]


def test_two_photos_and_nothing_held_out_still_make_a_run(tmp_path, edged_train, write_photos, capsys):
    photos = write_photos(tmp_path / "data", 1, labels=["a", "b"])
    edged_train("finetune", photos, "--out", tmp_path / "run", "--backbone", TINY, "--validation-share", 0)
    assert "accuracy is unknown" in capsys.readouterr().out
    assert sources(tmp_path / "run")[0].prior is None


def test_int8_features_are_used_only_if_they_stay_close(data, monkeypatch):
    network, preprocess = backbones.build(TINY, 3, exits=True, pretrained=True), backbones.preprocess_of(TINY)
    sample, others = np.split(load(survey(data, 0).splits["train"][:48], preprocess), [32])
    found, wanted = extraction.in_int8(network, preprocess, sample, CPU)(others), extraction.exact(network, CPU)(others)
    assert 0 < (found - wanted).norm() < 0.05 * wanted.norm()

    sample[:16] = 120  # Calibration photos that are nothing like the rest.
    assert extraction.in_int8(network, preprocess, sample, CPU) is None


def test_a_fitted_head_is_as_sure_as_it_is_right():
    torch.manual_seed(0)
    labels = torch.randint(4, (4000,))
    features = torch.randn(4, 200)[labels] * 0.12 + torch.randn(4000, 200)
    probe = backbones.Probe(torch.nn.Identity(), 200, 4)
    probing.fit(probe, features[:400], labels[:400], features[400:1000], labels[400:1000])
    sureness, answers = probe(features[1000:]).softmax(1).max(1)
    accuracy = (answers == labels[1000:]).float().mean().item()
    assert 0.5 < accuracy < 0.9
    assert sureness.mean().item() == approx(accuracy, abs=0.04)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--backbone", TINY, "--backbone", "resnet17"], "no pretrained model 'resnet17'"),
        (["--backbone", "resnet18.typo"], "no pretrained model"),
        (["--backbone", TINY, "--epochs", 9], "need --whole"),
    ],
)
def test_a_mistake_stops_the_command_before_any_work(data, tmp_path, edged_train, options, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        edged_train("finetune", data, "--out", tmp_path / "run", *options)
    assert not (tmp_path / "run").exists()
