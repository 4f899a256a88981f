"""The plain classifier's answers on every photo, from one pass with no server.

A slow peer answers few photos while it is timed. This gives its accuracy on all of them, and the race checks that
what it did answer is the same.
"""

import hashlib
import inspect
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import PIL
from numpy.typing import NDArray

from edged.card import read_card
from edged.console import progress
from edged.disk import write_atomically
from edged.errors import InvalidInputError
from edged_bench.race.peers import plain


@dataclass(frozen=True)
class Reference:
    cache: Path
    threads: int

    def answers(self, models: Sequence[Path], photos: Sequence[bytes]) -> list[int]:
        mean = sum(self._probabilities(model, photos) for model in models) / len(models)
        return [int(answer) for answer in np.argmax(mean, axis=1)]

    def _probabilities(self, model: Path, photos: Sequence[bytes]) -> NDArray[np.float32]:
        card = read_card(model)
        if len(card.stages) > 1:
            raise InvalidInputError(f"the peers run models of one stage, and {model} has {len(card.stages)}")
        key = hashlib.sha256(
            f"{card.id} {onnxruntime.__version__} {PIL.__version__} {inspect.getsource(plain)}".encode()
        )
        for photo in photos:
            key.update(photo)
        path = self.cache / f"{key.hexdigest()[:16]}.npy"
        if not path.exists():
            with ThreadPoolExecutor(self.threads) as threads:
                outputs = threads.map(partial(_read, plain.Classifier([model])), photos)
                rows = list(progress(outputs, f"{model.name} {card.precision}", len(photos)))
            self.cache.mkdir(parents=True, exist_ok=True)
            np.save(saved := io.BytesIO(), np.stack(rows))
            write_atomically(path, saved.getvalue())
        probabilities: NDArray[np.float32] = np.load(path)
        return probabilities


def _read(classifier: plain.Classifier, photo: bytes) -> NDArray[np.float32]:
    try:
        return classifier.probabilities(photo)
    except OSError as error:
        raise InvalidInputError(
            f"take out the photo of {len(photo):,} bytes, which Pillow cannot read: {error}"
        ) from None
