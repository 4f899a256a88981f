"""Pretrained models from timm and Transformers, with their own labels and preprocessing."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter

from edged.card import Preprocess
from edged.errors import InvalidInputError, ModelError
from edged.imaging import prepare
from edged_exporters.draft import Feed
from edged_exporters.labels import distinct
from edged_exporters.pictures import patterns
from edged_exporters.source import Source, name_from


def from_timm(name: str, labels: Sequence[str] | None = None) -> Source:
    import timm
    from timm.data.config import resolve_model_data_config

    try:
        model = timm.create_model(name, pretrained=True, exportable=True)
    except Exception as error:  # timm, the hub's client and its HTTP library each raise their own.
        raise InvalidInputError(
            f"timm cannot load {name!r} ({_gist(error)}): name a model from huggingface.co/timm, like resnet18.a1_in1k"
        ) from None
    config = resolve_model_data_config(model)
    _, height, width = config["input_size"]
    if config["crop_mode"] == "border":
        raise ModelError(f"{name} pads photos to a square, and a card can only crop or stretch them")
    share = min(config["crop_pct"], 1)
    preprocess = Preprocess(
        size=(width, height),
        resize=(math.floor(width / share), math.floor(height / share)),
        stretch=config["crop_mode"] == "squash",
        interpolation=config["interpolation"],
    )
    local = name.startswith("local-dir:")
    short = name_from(Path(name.partition(":")[2]).resolve().name if local else name.rpartition("/")[2])
    return Source(
        name=short,
        origin=f"timm:{short if local else name}",
        labels=labels or distinct(_timm_labels(name, model)),
        preprocess=preprocess,
        stages=[model],
        mean=config["mean"],
        std=config["std"],
    )


def _timm_labels(name: str, model: Any) -> Sequence[str]:
    from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

    if not model.num_classes:
        raise InvalidInputError(f"{name} has no classifier head: give it one with edged-train finetune")
    if names := model.pretrained_cfg.get("label_names"):
        return list(names)
    if subset := infer_imagenet_subset(model):
        info = ImageNetInfo(subset)
        return [info.index_to_description(index).partition(",")[0] for index in range(model.num_classes)]
    raise InvalidInputError(f"{name} does not name its {model.num_classes:,} classes: add --labels FILE")


def from_transformers(name: str, labels: Sequence[str] | None = None) -> Source:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        model, loaded = transformers.AutoModelForImageClassification.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:
        raise InvalidInputError(
            f"Transformers cannot load {name!r} ({_gist(error)}): name an image classifier on the hub, like "
            "microsoft/resnet-50, or a folder where both a model and its image processor were saved"
        ) from None
    if missing := sorted(key for key in loaded["missing_keys"] if not key.endswith("num_batches_tracked")):
        raise InvalidInputError(f"{name} is not a trained classifier: it has no weights for {', '.join(missing[:3])}")
    if model.config.problem_type in ("multi_label_classification", "regression"):
        raise InvalidInputError(f"{name} was trained for {model.config.problem_type}, and edged picks one class")
    bgr = bool(getattr(processor, "do_flip_channel_order", False))
    preprocess, feed = _imitate(name, processor, bgr)
    local = Path(name).is_dir()
    short = name_from(Path(name).resolve().name if local else name.rpartition("/")[2])
    return Source(
        name=short,
        origin=f"hf:{short if local else name}",
        labels=labels or distinct([model.config.id2label[index] for index in sorted(model.config.id2label)]),
        preprocess=preprocess,
        stages=[_Logits(model, bgr)],
        mean=feed.mean,
        std=feed.std,
    )


class _Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, bgr: bool) -> None:
        super().__init__()
        self.model, self.bgr = model, bgr

    def forward(self, batch: torch.Tensor) -> Any:
        return self.model(pixel_values=batch.flip(1) if self.bgr else batch).logits


def _imitate(name: str, processor: Any, bgr: bool) -> tuple[Preprocess, Feed]:
    """Processors each read their settings in their own way, so take the reading that gives this one's output."""

    def process(image: Image.Image) -> Any:
        values = processor(image, return_tensors="pt")["pixel_values"][0].numpy().astype(np.float64)
        return values[::-1] if bgr else values

    black, white = (process(Image.new("RGB", (64, 48), colour)) for colour in ("black", "white"))
    _, height, width = black.shape
    low, high = (values[:, height // 2, width // 2] for values in (black, white))
    feed = Feed(mean=tuple((-low / (high - low)).round(6)), std=tuple((1 / (high - low)).round(6)))

    tiles = patterns(Preprocess(size=(640, 480), resize=(640, 480)))[3]
    blurred = Image.fromarray(tiles).filter(ImageFilter.GaussianBlur(3))
    step = min(math.ceil(320 / height), 20)  # About a pixel once scaled, so that crops meet each way of rounding.
    pictures = [blurred.crop((0, 0, 640 - index * step, 480)) for index in range(8)]
    expected = [process(picture) for picture in pictures]
    if any(values.shape != black.shape for values in expected):
        raise ModelError(f"{name}'s {type(processor).__name__} keeps each photo's shape, and a card has one size")

    def error(preprocess: Preprocess) -> float:
        """In grey levels, on the worst picture."""
        difference = feed(np.stack([prepare(picture, preprocess) for picture in pictures])) - expected
        return float((np.abs(difference).mean((2, 3)) / feed.scale).max())

    size = dict(getattr(processor, "size", None) or {})
    edge = size.get("shortest_edge") or min(width, height)
    share = getattr(processor, "crop_pct", None) or getattr(processor, "data_config", {}).get("crop_pct") or 0.875
    resizes = [(size.get("width") or edge, size.get("height") or edge), (int(edge / share),) * 2]
    readings = [
        Preprocess(size=(width, height), resize=resize, stretch=stretch, interpolation=interpolation, round_down=down)
        for resize in resizes
        if resize[0] >= width and resize[1] >= height
        for stretch, down in itertools.product((False, True), repeat=2)
        for interpolation in ("bicubic", "bilinear", "lanczos", "nearest")
    ]
    best = min(readings, key=error, default=None)
    if best is None or error(best) > 3:
        raise ModelError(f"{name}'s {type(processor).__name__} does more than resize, crop and normalise a photo")
    return best, feed


def _gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]
