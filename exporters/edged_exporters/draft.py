"""A model in ONNX that is not yet in the form that the daemon serves. From here on, nothing needs torch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto

from edged.card import Preprocess
from edged.errors import InvalidInputError
from edged_exporters.graph import session_of
from edged_exporters.source import Prior

Pixels = NDArray[np.uint8]  # (pictures, height, width, 3), RGB


@dataclass(frozen=True, kw_only=True)
class Feed:
    """What a model takes in place of pixels: `(pixels / 255 - mean) / std`, or integers as they are."""

    mean: Sequence[float] = (0.0,)  # One value, or one for each channel in the model's own order.
    std: Sequence[float] = (1 / 255,)
    dtype: type[np.generic] = np.float32
    channels: int = 3
    channels_last: bool = False
    bgr: bool = False

    def __post_init__(self) -> None:
        counts_fit = {len(self.mean), len(self.std)} <= {1, self.channels}
        if not (counts_fit and all(0 <= mean <= 1 for mean in self.mean) and all(0 < std <= 1 for std in self.std)):
            raise InvalidInputError(
                f"mean and std each take one number, or one for each of the {self.channels} channels, between 0 and 1 "
                f"(divide pixel values by 255), but are {list(self.mean)} and {list(self.std)}"
            )

    @property
    def scale(self) -> NDArray[np.float64]:
        return np.broadcast_to(1 / (255 * np.array(self.std)), self.channels)

    @property
    def zero(self) -> NDArray[np.float64]:
        """The pixel value that the model sees as 0."""
        return np.broadcast_to(255 * np.array(self.mean, np.float64), self.channels)

    @property
    def mixer(self) -> NDArray[np.float32]:
        """The matrix that takes RGB to the model's channels."""
        if self.channels == 1:
            return np.array([[0.299], [0.587], [0.114]], np.float32)
        return np.eye(3, dtype=np.float32)[:, [2, 1, 0] if self.bgr else [0, 1, 2]]

    def __call__(self, pixels: Pixels) -> NDArray[Any]:
        """In float32 and in the graph's own order, so that both round alike."""
        values = (pixels.astype(np.float32) @ self.mixer - self.zero.astype(np.float32)) * self.scale.astype(np.float32)
        return np.ascontiguousarray(values if self.channels_last else values.transpose(0, 3, 1, 2), self.dtype)


@dataclass(frozen=True, kw_only=True)
class Draft:
    name: str
    origin: str
    labels: Sequence[str]
    preprocess: Preprocess
    feed: Feed
    bodies: Sequence[ModelProto]  # One for each stage. Its outputs are scores, then features unless it is the last.
    reference: Callable[[Pixels], NDArray[np.floating]]  # The original's probabilities: (stages, pictures, classes).
    softmax: bool = True  # Whether the scores are logits.
    batch: int | None = None
    exit_weights: Sequence[float] | None = None
    vote_weight: float | None = None
    prior: Prior | None = None

    def fed(self, photos: Pixels) -> Iterator[tuple[ModelProto, list[NDArray[Any]]]]:
        """Each body, with the batches that it takes on these photos."""
        size = self.batch or 1
        picks = (photos.take(range(at, at + size), axis=0, mode="wrap") for at in range(0, len(photos), size))
        batches = [self.feed(pick) for pick in picks]
        for body in self.bodies[:-1]:
            yield body, batches
            session = session_of(body)
            batches = [session.run(None, {session.get_inputs()[0].name: batch})[1] for batch in batches]
        yield self.bodies[-1], batches
