"""Who races whom, on which photos."""

import io
import shutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from PIL import Image

from edged.card import model_folders, read_card
from edged.errors import InvalidInputError
from edged_bench.race import ours
from edged_bench.race.laps import Runner
from edged_bench.race.large import enlarged
from edged_bench.race.loop import plain_loop
from edged_bench.race.reference import Reference
from edged_bench.race.servers import Peers
from edged_bench.samples import Sample, accuracy, read_samples

_LARGE_PHOTOS = 40


@dataclass(frozen=True)
class Entrant:
    models: str
    start: Callable[[], AbstractContextManager[Runner]]
    expected: Sequence[int] | None = None  # Its answer for each photo. If unknown, it must answer all while timed.
    served: bool = True  # Otherwise it has no callers, and runs one loop per core.


@dataclass(frozen=True)
class Heat:
    samples: Sequence[Sample]
    entrants: dict[str, Callable[[], Entrant]]  # Preparing one may take a minute, so only those chosen are.
    callers_per_core: tuple[int, ...] = (2,)


@dataclass(frozen=True)
class Track:
    """A folder with peers/, pools/ and photos/, laid out as docs/benchmarks.md says."""

    folder: Path
    scratch: Path
    cores: int
    max_photos: int

    def heat(self, name: str) -> Heat:
        if name == "9mp":
            samples = self._samples("imagenet", "imagenet")[:_LARGE_PHOTOS]
            return self._single_heat([Sample(enlarged(photo, self._cache), label) for photo, label in samples], (2,))
        if name == "500px":
            samples = [s for s in self._samples(name, "imagenet") if max(Image.open(io.BytesIO(s.photo)).size) == 500]
            if not samples:
                raise InvalidInputError(f"no photo in {self.folder / 'photos' / name} has a longer side of 500 pixels")
            return self._single_heat(samples, (2, 4))
        return self._ensemble_heat(name)

    def _ensemble_heat(self, name: str) -> Heat:
        """edged learns from half of the photos, and everyone is timed on the rest."""
        samples, pool = self._samples(name, name), self._pool(name, "int8")
        lessons, timed = samples[: len(samples) // 2], samples[len(samples) // 2 :]
        photos, int8 = [sample.photo for sample in timed], model_folders(pool)
        taught = cache(partial(ours.teach, pool, self.scratch / f"{name}-state", lessons, self.cores))

        def edged(*flags: str) -> Entrant:
            return Entrant(_described(int8), lambda: ours.daemon(pool, photos, *flags, taught=taught()))

        def fp32() -> list[Path]:
            return model_folders(self._pool(name, "fp32"))

        def best_single() -> Entrant:
            best = max(int8, key=lambda m: accuracy(zip(timed, self._reference.answers([m], photos), strict=True)) or 0)
            return self._peer(self._peers.triton, [best], photos)

        entrants: dict[str, Callable[[], Entrant]] = {
            "edged": edged,
            "triton-fp32": lambda: self._peer(self._peers.triton, fp32(), photos),
            "triton-int8": lambda: self._peer(self._peers.triton, int8, photos),
            "triton-best": best_single,
            "triton-small": lambda: self._peer(self._peers.triton, [min(int8, key=_size_bytes)], photos),
            "edged-all": lambda: edged("--policy", "all"),
            "loop-fp32": lambda: self._loop(fp32(), photos),
        }
        return Heat(timed, entrants)

    def _single_heat(self, samples: list[Sample], callers_per_core: tuple[int, ...]) -> Heat:
        photos, int8 = [sample.photo for sample in samples], [self._mobilenet("int8")]
        pool = shutil.copytree(int8[0], self.scratch / "mobilenet" / int8[0].name, dirs_exist_ok=True).parent
        entrants: dict[str, Callable[[], Entrant]] = {
            "edged": lambda: Entrant(_described(int8), partial(ours.daemon, pool, photos)),
            "engine": lambda: Entrant(_described(int8), partial(ours.bare_engine, pool, photos), served=False),
            "triton": lambda: self._peer(self._peers.triton, int8, photos),
            "mlserver": lambda: self._peer(self._peers.mlserver, int8, photos),
            "mosec": lambda: self._peer(self._peers.mosec, int8, photos),
            "loop-fp32": lambda: self._loop([self._mobilenet("fp32")], photos),
        }
        return Heat(samples, entrants, callers_per_core)

    def _peer(
        self,
        start: Callable[[Sequence[Path], Sequence[bytes]], AbstractContextManager[Runner]],
        models: list[Path],
        photos: list[bytes],
    ) -> Entrant:
        return Entrant(_described(models), partial(start, models, photos), self._reference.answers(models, photos))

    def _loop(self, models: list[Path], photos: list[bytes]) -> Entrant:
        start = partial(plain_loop, models, self.cores, photos)
        return Entrant(_described(models), start, self._reference.answers(models, photos), served=False)

    @property
    def _cache(self) -> Path:
        return self.folder / "cache"

    @property
    def _peers(self) -> Peers:
        return Peers(self.folder / "peers", self.cores)

    @property
    def _reference(self) -> Reference:
        return Reference(self._cache, self.cores)

    def _pool(self, name: str, precision: str) -> Path:
        pool = self.folder / "pools" / f"{name}3-{precision}"
        if not pool.is_dir() or not model_folders(pool):
            raise InvalidInputError(f"expected a pool at {pool}: docs/benchmarks.md says how to export it")
        return pool

    def _mobilenet(self, precision: str) -> Path:
        pool = self._pool("imagenet", precision)
        for model in model_folders(pool):
            if "mobilenetv2" in model.name:
                return model
        raise InvalidInputError(f"expected a model with mobilenetv2 in its name in {pool}")

    def _samples(self, photos: str, pool: str) -> list[Sample]:
        """Labelled photos, each once, so that none is both learned from and timed."""
        folder, labels = self.folder / "photos" / photos, read_card(model_folders(self._pool(pool, "int8"))[0]).labels
        found = {
            sample.photo: sample for sample in read_samples(folder, labels, self.max_photos) if sample.label is not None
        }
        if len(found) < 2:
            raise InvalidInputError(f"{folder} needs photos in subfolders that have a class's name or index")
        return list(found.values())


def _size_bytes(model: Path) -> int:
    return sum((model / graph.name).stat().st_size for graph in read_card(model).graphs())


def _described(models: Sequence[Path]) -> str:
    precisions = "+".join(sorted({read_card(model).precision for model in models}))
    return f"{models[0].name if len(models) == 1 else f'{len(models)} models'}, {precisions}"
