"""The plain classifier as an MLServer runtime."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mlserver import MLModel, types  # type: ignore[import-not-found]
from plain import Classifier  # type: ignore[import-not-found]


class Model(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        self._classifier = Classifier(json.loads(os.environ["RACE_MODELS"]))
        self._threads = ThreadPoolExecutor(int(os.environ["RACE_CORES"]))
        return True

    async def predict(self, request: Any) -> Any:
        photo = request.inputs[0].data[0]
        answer = await asyncio.get_running_loop().run_in_executor(self._threads, self._classifier.classify, photo)
        output = types.ResponseOutput(name="class_index", shape=[1], datatype="INT32", data=[answer])
        return types.InferenceResponse(model_name=self.name, outputs=[output])
