"""The plain classifier as a mosec server, which takes a photo as the body and answers with a number."""

import json
import os

from mosec import Server, Worker  # type: ignore[import-not-found]
from plain import Classifier  # type: ignore[import-not-found]


class Classify(Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._classifier = Classifier(json.loads(os.environ["RACE_MODELS"]))

    def forward(self, photo: bytes) -> int:
        return int(self._classifier.classify(photo))

    def deserialize(self, data: bytes) -> bytes:
        return data


if __name__ == "__main__":
    server = Server()
    server.append_worker(Classify, num=int(os.environ["RACE_CORES"]))
    server.run()
