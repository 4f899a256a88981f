"""The plain classifier as a model for Triton's Python backend."""

import json
import os
from typing import Any

import numpy as np
import triton_python_backend_utils as triton  # type: ignore[import-not-found]
from plain import Classifier  # type: ignore[import-not-found]


class TritonPythonModel:
    def initialize(self, _arguments: object) -> None:
        self._classifier = Classifier(json.loads(os.environ["RACE_MODELS"]))

    def execute(self, requests: list[Any]) -> list[Any]:
        photos = [triton.get_input_tensor_by_name(request, "image").as_numpy()[0] for request in requests]
        answers = [np.array([self._classifier.classify(photo)], np.int32) for photo in photos]
        return [triton.InferenceResponse([triton.Tensor("class_index", answer)]) for answer in answers]
