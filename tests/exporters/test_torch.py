import json
from dataclasses import replace

import kit
import numpy as np
import pytest
from exporters.tiny import MEAN, NORMALISED, STD, answers, exported, photo_folder, pictures, refusal
from PIL import Image

from edged.card import read_card
from edged.errors import InvalidInputError, ModelError
from edged.priors import read_prior
from edged_exporters import Preprocess, Prior, Source, checks, export

torch = pytest.importorskip("torch")
nn = torch.nn

IMAGES = pictures(5)
BATCH = torch.tensor((IMAGES / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)
PHOTOS = [np.array(Image.fromarray(pixels).resize((72, 48), Image.Resampling.BICUBIC)) for pixels in IMAGES]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class Early(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout())

    def forward(self, batch):
        return 2 * batch.mean((2, 3)), self.body(batch)


def classifier(channels=3):
    return nn.Sequential(nn.Conv2d(channels, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))


def source(*stages):
    preprocess = Preprocess(size=(16, 16), resize=(16, 16))
    return Source(name="mine", labels=kit.COLOURS, preprocess=preprocess, stages=stages, mean=MEAN, std=STD)


def test_every_exit_of_a_users_module_matches_torch_in_the_pools_order(tmp_path):
    first, last = Early(), classifier(8)
    kit.write_model(tmp_path, "other", labels=kit.COLOURS[::-1])
    logits, shared = (
        np.arange(12.0).reshape(2, 2, 3),
        dict.fromkeys(["width", "height", "brightness", "contrast"], (1, 1)),
    )
    prior = Prior(logits=logits, labels=np.array([0, 1]), photos="two", **shared)
    (result,) = export(replace(source(first, last), exit_weights=[1, 3], vote_weight=2, prior=prior), tmp_path)

    assert first.training
    with torch.no_grad():
        early, features = first.eval()(BATCH)
        wanted = torch.stack([early, last(features)]).softmax(2).numpy()
    assert answers(tmp_path / "mine", IMAGES) == pytest.approx(wanted[..., ::-1], abs=1e-5)
    assert ([stage.exit_weight for stage in result.card.stages], result.card.vote_weight) == ([1, 3], 2)
    saved = read_prior(tmp_path / "mine", result.card)
    assert (saved["labels"].tolist(), saved["logits"].tolist()) == ([2, 1], logits[..., ::-1].tolist())
    assert not any(b"test_torch" in path.read_bytes() for path in (tmp_path / "mine").iterdir())


def test_stages_pass_the_gates_together(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "MIN_SPEEDUP", 0)
    photos = photo_folder(tmp_path / "photos")
    (result,) = export(source(Early(), classifier(8)), tmp_path / "pool", int8=photos, fp16=photos)
    assert (result.card.precision, result.card.cuda_precision) == ("int8", "fp16")
    byte, half = (answers(tmp_path / "pool/mine", IMAGES, cuda_graphs) for cuda_graphs in (False, True))
    assert byte == pytest.approx(half, abs=0.02)


def test_a_graph_that_differs_from_torch_is_not_published(tmp_path):
    class TwoFaced(nn.Module):
        def forward(self, batch):
            return batch.mean((2, 3)) * (2 if torch.compiler.is_exporting() else 1)

    with pytest.raises(ModelError, match="differs from the original"):
        export(source(TwoFaced()), tmp_path / "pool")
    assert not (tmp_path / "pool").exists()


def test_a_branch_on_the_data_is_refused(tmp_path):
    class Branching(nn.Module):
        def forward(self, batch):
            return batch.mean((2, 3)) if batch.sum() > 0 else batch.amax((2, 3))

    with pytest.raises(ModelError, match="torch cannot export Branching"):
        export(source(Branching()), tmp_path)


@pytest.mark.parametrize(
    ("stages", "cause"),
    [([nn.Flatten()], r"logits shaped \(2, 3\)"), ([classifier()] * 2, "features"), ([classifier(5)], "stage 0 fails")],
)
def test_a_stage_that_breaks_the_contract_is_named(tmp_path, stages, cause):
    with pytest.raises(InvalidInputError, match=cause):
        export(source(*stages), tmp_path)


def test_a_file_from_plain_torch_gives_torchs_answers(tmp_path):
    model = classifier().eval()
    torch.onnx.export(model, (BATCH[:1],), tmp_path / "plain.onnx")
    (tmp_path / "labels.json").write_text(json.dumps(kit.COLOURS))
    exported(tmp_path / "plain.onnx", "--labels", tmp_path / "labels.json", *NORMALISED, "--out", tmp_path / "pool")
    assert answers(tmp_path / "pool/plain", IMAGES)[0] == pytest.approx(model(BATCH).softmax(1).detach(), abs=1e-5)


def test_a_timm_model_gives_the_answers_of_timms_pipeline(tmp_path):
    import timm
    from timm.models._hub import save_for_hf

    model = timm.create_model("test_resnet", num_classes=3).eval()
    nn.init.normal_(model.get_classifier().weight)
    save_for_hf(model, tmp_path / "tiny", model_config={"label_names": kit.COLOURS}, safe_serialization=True)
    exported(f"timm:local-dir:{tmp_path / 'tiny'}", "--out", tmp_path / "pool")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    wanted = model(torch.stack([transform(Image.fromarray(photo)) for photo in PHOTOS])).softmax(1).detach()
    assert answers(tmp_path / "pool/tiny", PHOTOS)[0] == pytest.approx(wanted, abs=0.005)
    assert read_card(tmp_path / "pool/tiny").labels == kit.COLOURS


def save_transformers(folder, processor, head=True):
    import transformers

    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic", id2label=dict(enumerate(kit.COLOURS))
    )
    (transformers.ResNetForImageClassification if head else transformers.ResNetModel)(config).save_pretrained(folder)
    kind, settings = processor
    getattr(transformers, f"{kind}ImageProcessor")(**settings).save_pretrained(folder)


@pytest.mark.parametrize(
    ("processor", "resize", "stretch"),
    [
        (("ViT", {"size": {"height": 24, "width": 24}}), (24, 24), True),
        (("ConvNext", {"size": {"shortest_edge": 24}, "crop_pct": 0.75}), (32, 32), False),
    ],
)
def test_a_transformers_folder_gives_the_answers_of_its_pipeline(tmp_path, processor, resize, stretch):
    import transformers

    save_transformers(tmp_path / "tiny", processor)
    exported(f"hf:{tmp_path / 'tiny'}", "--out", tmp_path / "pool")
    card = read_card(tmp_path / "pool/tiny")
    assert (card.source, card.preprocess.resize, card.preprocess.stretch) == ("hf:tiny", resize, stretch)
    assert card.preprocess.round_down == (not stretch)
    pipeline = transformers.pipeline("image-classification", str(tmp_path / "tiny"), device="cpu")
    for photo, found in zip(PHOTOS, answers(tmp_path / "pool/tiny", PHOTOS)[0], strict=True):
        wanted = {item["label"]: item["score"] for item in pipeline(Image.fromarray(photo))}
        assert dict(zip(card.labels, found, strict=True)) == pytest.approx(wanted, abs=0.005)


def test_a_backbone_without_a_trained_head_is_refused(tmp_path):
    save_transformers(tmp_path / "tiny", ("ViT", {}), head=False)
    assert "not a trained classifier" in refusal(f"hf:{tmp_path / 'tiny'}", "--out", tmp_path / "pool")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["timm:no_such_model"], "timm cannot load 'no_such_model'"),
        (["resnet18"], "expected timm:NAME"),
        (["timm:resnet18", "--size", "64"], "brings its own preprocessing"),
        (["hf:{}"], "Transformers cannot load"),
        (["{}"], "run"),
    ],
)
def test_a_wrong_source_is_named(tmp_path, words, cause):
    assert cause in refusal(*(word.format(tmp_path) for word in words), "--out", tmp_path / "pool")
