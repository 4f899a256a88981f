"""Moves finished models into a pool that a daemon may be serving, and other exports may be writing."""

import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock

from edged.card import CARD_FILE, model_folders, read_card
from edged.disk import sync
from edged.errors import InvalidInputError, ModelError
from edged_exporters.labels import align

_EXPORTED_FILE = re.compile(r"[\w-]+\.[0-9a-f]{12}\.(onnx|npz)")


def pool_labels(pool: Path, names: Collection[str], replace: bool) -> Sequence[str] | None:
    """The labels of the models that will stay when `names` arrive, if any will."""
    if pool.exists() and not pool.is_dir():
        raise InvalidInputError(f"{pool} is a file, and a pool is a folder")
    if (pool / CARD_FILE).exists():
        raise InvalidInputError(f"{pool} is one model's folder: name the pool that holds it")
    for folder in [] if replace else _models(pool):
        if folder.name not in names:
            try:
                return read_card(folder).labels
            except ModelError as error:
                raise ModelError(f"{error}. Mend or remove that model, or add --replace") from None
    return None


def publish(built: Mapping[str, Path], pool: Path, replace: bool) -> None:
    """Publish all of these folders under their names, or none. They must have the same labels."""
    pool.mkdir(parents=True, exist_ok=True)
    with FileLock(pool / ".lock"):
        name, folder = next(iter(built.items()))
        labels = read_card(folder).labels
        if (present := pool_labels(pool, built, replace)) not in (None, labels):
            align(name, labels, present or ())
            raise ModelError(f"another export set the order of {pool}'s labels meanwhile: run this one again")
        work = pool / ".export"
        shutil.rmtree(work, ignore_errors=True)  # What a killed export left.
        try:
            for name, folder in built.items():
                _copy(folder, work / "new" / name)
            _swap(pool, work, [old for old in _models(pool) if replace and old.name not in built])
        finally:
            shutil.rmtree(work, ignore_errors=True)
        for name in built:
            _sweep(pool / name)


def _models(pool: Path) -> list[Path]:
    """A folder with no card is somebody else's, and is never removed."""
    return [folder for folder in model_folders(pool) if (folder / CARD_FILE).exists()] if pool.exists() else []


def _copy(source: Path, target: Path) -> None:
    target.mkdir(parents=True)
    for name in {CARD_FILE, *(file.name for file in read_card(source).files())}:
        sync(shutil.copyfile(source / name, target / name))
    sync(target)


def _swap(pool: Path, work: Path, retired: Sequence[Path]) -> None:
    """Only renames, so that a daemon never sees part of a file, nor a card before the files that it names."""
    (work / "old").mkdir()
    moves = []
    with ExitStack() as undo:
        for new in sorted((work / "new").iterdir()):
            folder = pool / new.name
            if not folder.exists():
                moves.append((new, folder))
                continue
            for file in new.glob("*.*.*"):
                if not (folder / file.name).exists():
                    undo.callback((folder / file.name).unlink, missing_ok=True)
                file.replace(folder / file.name)
            sync(folder)
            moves.append((new / CARD_FILE, folder / CARD_FILE))
        for index, (source, target) in enumerate(moves + [(old, work / "old" / old.name) for old in retired]):
            previous = shutil.copyfile(target, work / f"card{index}") if target.exists() else None
            source.replace(target)
            undo.callback(os.replace, *((previous, target) if previous else (target, source)))
        for parent in {target.parent for _, target in moves} | {pool}:
            sync(parent)
        undo.pop_all()


def _sweep(folder: Path) -> None:
    named = {file.name for file in read_card(folder).files()}
    for path in folder.iterdir():
        if _EXPORTED_FILE.fullmatch(path.name) and path.name not in named:
            path.unlink()
