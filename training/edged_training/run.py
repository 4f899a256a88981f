"""A run folder: all that export needs, and no photo.

run.json                settings, labels and, once training has ended, the models
MODEL.safetensors       each model's weights
validation.safetensors  the models' outputs on some validation photos, with their context
results.json            accuracy, overall and by class
skipped.txt             files that were not used, and why
unfinished/             checkpoints and features, until training has ended
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, Field

from edged.card import MAX_CLASSES, Preprocess, Weight, read_versioned
from edged.console import printable
from edged.disk import write_atomically
from edged.errors import InvalidInputError
from edged.folders import visible
from edged_training import architectures, backbones, checkpoints
from edged_training.dataset import Dataset
from edged_training.devices import Devices
from edged_training.network import MultiExit
from edged_training.settings import AnySettings, Joint

FORMAT = 1
MANIFEST_FILE = "run.json"


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,150}$")
    arch: str
    preprocess: Preprocess
    exit_weights: tuple[Weight, ...] = Field(min_length=1)
    vote_weight: Weight | None = None


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: int = FORMAT
    settings: AnySettings
    labels: tuple[str, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    photos: str  # The data set's fingerprint.
    models: tuple[Model, ...] = ()


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def unfinished(self) -> Path:
        return self.folder / "unfinished"

    @property
    def validation(self) -> Path:
        return self.folder / "validation.safetensors"

    @property
    def results(self) -> Path:
        return self.folder / "results.json"

    def weights(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def manifest(self) -> Manifest:
        path = self.folder / MANIFEST_FILE
        if not path.exists():
            raise InvalidInputError(f"expected a folder written by edged-train, but there is no {path}")
        return read_versioned(path, Manifest, FORMAT)

    def network(self, manifest: Manifest, model: Model) -> MultiExit:
        """A finished model, on the CPU."""
        settings, classes = manifest.settings, len(manifest.labels)
        if isinstance(settings, Joint):
            network = architectures.build(settings, classes)
        else:
            network = backbones.build(model.arch, classes, exits=settings.exits, pretrained=False)
        checkpoints.restore(self.weights(model.name), network)
        return network.eval()

    @contextmanager
    def claimed(self, settings: AnySettings, dataset: Dataset, devices: Devices) -> Iterator[None]:
        """Start this run, or take up an earlier try at the very same one. Nothing else is ever overwritten."""
        with ExitStack() as stack:
            if devices.leads:
                wanted = Manifest(settings=settings, labels=dataset.labels, photos=dataset.fingerprint)
                self.folder.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(self.folder / ".lock", timeout=0))
                except Timeout:
                    raise InvalidInputError(f"another edged-train is writing {self.folder}") from None
                if (self.folder / MANIFEST_FILE).exists():
                    self._check_same(wanted)
                elif visible(self.folder):
                    raise InvalidInputError(f"{self.folder} is neither empty nor a run: choose another --out")
                else:
                    self._describe(wanted)
                lines = [printable(f"{path}: {reason}").replace("\n", r"\n") for path, reason in dataset.skipped]
                write_atomically(self.folder / "skipped.txt", "".join(f"{line}\n" for line in lines).encode())
                if not self.manifest().models:
                    self.unfinished.mkdir(exist_ok=True)
            devices.wait()
            yield

    def finish(self, models: Sequence[Model]) -> None:
        self._describe(self.manifest().model_copy(update={"models": tuple(models)}))
        shutil.rmtree(self.unfinished)

    def _describe(self, manifest: Manifest) -> None:
        write_atomically(self.folder / MANIFEST_FILE, manifest.model_dump_json(indent=2).encode())

    def _check_same(self, wanted: Manifest) -> None:
        found = self.manifest()
        old, new = found.settings.model_dump(), wanted.settings.model_dump()
        changes = [f"{key} {old[key]}, not {new[key]}" for key in old if key in new and old[key] != new[key]]
        if changes or found.photos != wanted.photos:
            raise InvalidInputError(
                f"{self.folder} holds a run with {'; '.join(changes) or 'other photos'}: "
                "choose another --out, or delete that folder"
            )
