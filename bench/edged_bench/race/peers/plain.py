"""The classifier that every peer serves: what a careful user writes with Pillow and ONNX Runtime alone.

It decodes a photo once, resizes it once for each size, runs every model on one thread and takes the mean.
"""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from PIL import Image


class Classifier:
    def __init__(self, folders: Sequence[str | Path]) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        self._models = []
        for folder in map(Path, folders):
            card = json.loads((folder / "card.json").read_bytes())
            graph = folder / card["stages"][0]["graph"]["name"]
            session = ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
            self._models.append((session, session.get_inputs()[0].name, card["preprocess"], str(card["preprocess"])))

    def probabilities(self, photo: bytes) -> NDArray[np.float32]:
        image: Image.Image = Image.open(io.BytesIO(photo))
        if image.mode != "RGB":
            image = image.convert("RGB")
        batches, outputs = {}, []
        for session, input_name, preprocess, key in self._models:
            if key not in batches:
                batches[key] = _pixels(image, preprocess)[None]
            outputs.append(session.run(["probabilities"], {input_name: batches[key]})[0][0])
        mean: NDArray[np.float32] = np.add.reduce(outputs) / len(outputs)
        return mean

    def classify(self, photo: bytes) -> int:
        return int(self.probabilities(photo).argmax())


def _pixels(image: Image.Image, preprocess: dict[str, Any]) -> NDArray[np.uint8]:
    """torchvision's Resize and CenterCrop in one step, which spends nothing on what the crop would discard."""
    (width, height), (crop_width, crop_height) = preprocess["resize"], preprocess["size"]
    if not preprocess["stretch"]:
        width, height = (
            max(width, height * image.width // image.height),
            max(height, width * image.height // image.width),
        )
    left, top = round((width - crop_width) / 2), round((height - crop_height) / 2)
    across, down = image.width / width, image.height / height
    right, bottom = min((left + crop_width) * across, image.width), min((top + crop_height) * down, image.height)
    resampling = Image.Resampling[preprocess["interpolation"].upper()]
    return np.asarray(image.resize((crop_width, crop_height), resampling, (left * across, top * down, right, bottom)))
