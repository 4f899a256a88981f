"""Takes in an ONNX classifier that was exported elsewhere. What its graph does not say, the user must."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import onnx.inliner
import onnxruntime as ort
from numpy.typing import NDArray
from pydantic import ValidationError

from edged.card import Preprocess, describe
from edged.errors import InvalidInputError, ModelError
from edged.models.network import open_session, session_options
from edged_exporters.draft import Draft, Feed, Pixels
from edged_exporters.graph import MAX_BYTES
from edged_exporters.pictures import patterns
from edged_exporters.source import name_from

_MIN_OPSET = 14  # The first with arithmetic on bytes.
_DTYPES: dict[str, type[np.generic]] = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}


@dataclass(frozen=True, kw_only=True)
class Hints:
    """Each is the option of `edged-export` with its name."""

    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    size: tuple[int, int] | None = None
    resize: tuple[int, int] | None = None
    stretch: bool = False
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    bgr: bool = False
    layout: Literal["nchw", "nhwc"] | None = None
    output: str | None = None
    scores: Literal["logits", "probabilities"] | None = None


def adopt(path: Path, labels: Sequence[str], hints: Hints) -> Draft:
    if path.stat().st_size > MAX_BYTES:
        raise InvalidInputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
    session = open_session(path, session_options())
    inputs = session.get_inputs()
    if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _DTYPES:
        found = ", ".join(f"{value.name}: {value.type} {value.shape}" for value in inputs)
        raise InvalidInputError(f"expected one input, a 4-D batch of float or uint8 pictures, but found {found}")
    shape = [side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape]
    feed = _feed(shape, _DTYPES[inputs[0].type], hints)
    preprocess = _preprocess(shape[1:3] if feed.channels_last else shape[2:], hints)

    original = _Original(session, feed, shape[0])
    pictures = patterns(preprocess)
    output = _choose_output(original.scores(pictures), labels, hints.output)
    softmax = _are_logits(original.scores(pictures)[output], hints.scores)

    def reference(pixels: Pixels) -> NDArray[np.float64]:
        scores = original.scores(pixels)[output].astype(np.float64)
        weights = np.exp(scores - scores.max(1, keepdims=True)) if softmax else scores
        return np.array([weights / weights.sum(1, keepdims=True)])

    return Draft(
        name=name_from(path.stem if path.stem != "model" else path.resolve().parent.name),
        origin=f"onnx:{path.name}",
        labels=labels,
        preprocess=preprocess,
        feed=feed,
        bodies=[_body(path, output)],
        reference=reference,
        softmax=softmax,
        batch=shape[0] or (None if original.takes_batches(pictures, output) else 1),
    )


@dataclass(frozen=True)
class _Original:
    session: ort.InferenceSession
    feed: Feed
    batch: int | None

    def scores(self, pixels: Pixels) -> dict[str, NDArray[Any]]:
        """Each tensor output as (pictures, values). Every picture is run alone, or as a batch of itself."""
        size = self.batch or 1
        runs = [self._run(picture[None].repeat(size, 0)) for picture in pixels]
        names = [name for name, value in runs[0].items() if isinstance(value, np.ndarray) and value.size % size == 0]
        return {name: np.stack([run[name].reshape(size, -1)[0] for run in runs]) for name in names}

    def takes_batches(self, pixels: Pixels, output: str) -> bool:
        """Many graphs declare a dynamic batch, and reshape to the one that they were traced with."""
        try:
            return bool(len(self._run(pixels[:3])[output]) == 3)
        except ModelError:
            return False

    def _run(self, pixels: Pixels) -> dict[str, Any]:
        names, batch = [value.name for value in self.session.get_outputs()], self.feed(pixels)
        try:
            return dict(zip(names, self.session.run(names, {self.session.get_inputs()[0].name: batch}), strict=True))
        except Exception as error:
            raise ModelError(f"the model fails on an input shaped {batch.shape}: {error}") from None


def _feed(shape: Sequence[int | None], dtype: type[np.generic], hints: Hints) -> Feed:
    fits = [layout for layout, axis in (("nchw", 1), ("nhwc", 3)) if shape[axis] in (1, 3)]
    if not hints.layout and len(fits) != 1:
        raise InvalidInputError(f"cannot tell which axis of the input {shape} holds colours: add --layout nchw or nhwc")
    last = (hints.layout or fits[0]) == "nhwc"
    channels = shape[3 if last else 1] or 3
    if channels not in (1, 3):
        raise InvalidInputError(f"with --layout {hints.layout} the input {shape} has {channels} colours, not 1 or 3")
    feed = Feed(dtype=dtype, channels=channels, channels_last=last, bgr=hints.bgr)
    if dtype is np.uint8:
        if hints.mean or hints.std:
            raise InvalidInputError("the model takes uint8 pixels as they are: leave out --mean and --std")
        return feed
    if not (hints.mean and hints.std):
        raise InvalidInputError(
            "the model takes floats, and its graph does not say how they were normalised. Add --mean and --std:\n"
            "  as in torchvision  --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225\n"
            "  from -1 to 1       --mean 0.5 --std 0.5\n"
            "  from 0 to 1        --mean 0 --std 1\n"
            "  from 0 to 255      --mean 0 --std 1/255"
        )
    return replace(feed, mean=hints.mean, std=hints.std)


def _preprocess(sides: Sequence[int | None], hints: Hints) -> Preprocess:
    height, width = sides
    size = hints.size or (width and height and (width, height))
    if not size:
        raise InvalidInputError("the model takes pictures of any size: add --size with the one it was trained at")
    if (width or size[0], height or size[1]) != size:
        raise InvalidInputError(f"--size is {size[0]}x{size[1]}, but the model takes {width}x{height}")
    try:
        resize = hints.resize or size
        return Preprocess(size=size, resize=resize, stretch=hints.stretch, interpolation=hints.interpolation)
    except ValidationError as error:
        raise InvalidInputError(f"check --size and --resize: {describe(error)}") from None


def _choose_output(scores: dict[str, NDArray[Any]], labels: Sequence[str], chosen: str | None) -> str:
    fitting = [name for name, values in scores.items() if values.shape[1] == len(labels) and chosen in (None, name)]
    if len(fitting) == 1:
        return fitting[0]
    found = ", ".join(f"{name!r} has {values.shape[1]:,}" for name, values in scores.items())
    fix = "choose one with --output" if fitting or chosen else "list every class, any background class too, and no more"
    given = f"{len(labels):,} labels ({labels[0]!r:.40} to {labels[-1]!r:.40})"
    raise InvalidInputError(f"expected one output with a score for each of the {given}, but {found}: {fix}")


def _are_logits(scores: NDArray[Any], told: str | None) -> bool:
    negative = bool((scores < 0).any())
    sum_to_one = not negative and np.allclose(scores.sum(1), 1, atol=0.01)
    if (told == "probabilities" and negative) or (told == "logits" and sum_to_one):
        raise InvalidInputError(f"--scores is {told}, but the model's {'go below 0' if negative else 'sum to 1'}")
    if not (told or sum_to_one) and (scores.dtype.kind != "f" or 0 <= scores.min() <= scores.max() <= 1):
        raise InvalidInputError(
            f"the scores run from {scores.min():.3g} to {scores.max():.3g} and do not sum to 1: "
            "add --scores probabilities to divide them by their sum, or --scores logits to apply a softmax"
        )
    return told == "logits" if told else not sum_to_one


def _body(path: Path, output: str) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        if any(opset.domain in ("", "ai.onnx") and opset.version < _MIN_OPSET for opset in model.opset_import):
            model.ir_version = max(model.ir_version, 4)  # Before it, every constant had to be an input too.
            model = onnx.version_converter.convert_version(model, _MIN_OPSET)
    except Exception as error:  # These raise from C++ and from protobuf.
        raise ModelError(f"cannot read {path} at opset {_MIN_OPSET} or later: {error}") from None
    (kept,) = (value for value in model.graph.output if value.name == output)
    model.graph.ClearField("output")
    model.graph.output.append(kept)
    return model
