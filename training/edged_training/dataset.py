"""Turns class folders into training, validation and test photos."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from edged.console import progress
from edged.errors import InvalidInputError
from edged.folders import labelled_files, visible
from edged.imaging import decode

Split = Literal["train", "validation", "test"]

MAX_FILE_BYTES = 256_000_000
_FOLDERS: dict[Split, tuple[str, ...]] = {  # In the order in which they claim a photo that is in several.
    "test": ("test", "testing"),
    "validation": ("val", "valid", "validation"),
    "train": ("train", "training"),
}


class Example(NamedTuple):
    path: Path
    label: str
    digest: str  # Of the file's bytes, so it survives renaming and moving.


@dataclass(frozen=True)
class Dataset:
    labels: tuple[str, ...]
    splits: dict[Split, list[Example]]  # Each in order of digest.
    skipped: list[tuple[Path, str]]  # With the reason.

    def classes(self, split: Split) -> list[int]:
        index = {label: position for position, label in enumerate(self.labels)}
        return [index[example.label] for example in self.splits[split]]

    @cached_property
    def fingerprint(self) -> str:
        content = {split: [(e.label, e.digest) for e in examples] for split, examples in self.splits.items()}
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def survey(root: Path, validation_share: float, test_photos: int | None = None) -> Dataset:
    """Read every file once. A photo's own bytes decide if it is held out, so adding others never moves it."""
    folders = _split_folders(root)
    skipped: list[tuple[Path, str]] = []
    splits: dict[Split, list[Example]] = {split: [] for split in _FOLDERS}
    claimed: dict[str, Path] = {}
    if root not in folders.values():
        beside = set(visible(root)) - set(folders.values())
        skipped += [(path, "not a train/, val/ or test/ with class folders") for path in beside]
    for split, folder in folders.items():
        skipped += [(path, "not in a class folder") for path in visible(folder) if not path.is_dir()]
        skipped += [(path, "an empty class folder") for path in visible(folder) if path.is_dir() and not visible(path)]
        for first, *copies in _readable(progress(labelled_files(folder), f"Reading {split} photos"), skipped):
            if first.digest in claimed:
                skipped += [(copy.path, f"a copy of {claimed[first.digest]}") for copy in (first, *copies)]
            elif others := sorted({copy.label for copy in copies} - {first.label}):
                reason = f"the same photo is in several classes: {', '.join([first.label, *others])}"
                skipped += [(copy.path, reason) for copy in (first, *copies)]
            else:
                claimed[first.digest] = first.path
                skipped += [(copy.path, f"a copy of {first.path}") for copy in copies]
                drawn = "validation" not in folders and int(first.digest[-8:], 16) < validation_share * 16**8
                splits["validation" if split == "train" and drawn else split].append(first)

    labels = {example.label for example in splits["train"]}
    if len(labels) < 2:
        raise InvalidInputError(
            f"expected training photos in at least two class folders, such as {folders['train']}/cats/ and "
            f"{folders['train']}/dogs/, and found them in {len(labels)}"
        )
    for label in labels:
        if not label or re.search(r"[\ud800-\udfff]", label):
            raise InvalidInputError(f"the name of the class folder {label!r} is blank or not UTF-8: rename it")
    for split, examples in splits.items():
        skipped += [(e.path, f"the class {e.label} has no training photo") for e in examples if e.label not in labels]
        splits[split] = sorted((e for e in examples if e.label in labels), key=lambda example: example.digest)
    splits["test"] = splits["test"][:test_photos]
    return Dataset(tuple(sorted(labels)), splits, sorted(skipped))


def _split_folders(root: Path) -> dict[Split, Path]:
    """`train/` is a split only if it holds folders. If it holds only photos, they are of trains."""
    children = [path for path in visible(root) if path.is_dir()]
    folders: dict[Split, Path] = {}
    for split, names in _FOLDERS.items():
        found = [path for path in children if path.name.lower() in names and any(p.is_dir() for p in visible(path))]
        if len(found) > 1:
            raise InvalidInputError(f"both {found[0]} and {found[1]} hold {split} photos: merge them")
        if found:
            folders[split] = found[0]
    if folders and "train" not in folders:
        raise InvalidInputError(
            f"{next(iter(folders.values()))} looks like a split, and there is no train/ beside it: "
            f"move the class folders to {root / 'train'}"
        )
    return folders or {"train": root}


def _readable(files: Iterable[tuple[Path, str]], skipped: list[tuple[Path, str]]) -> Iterable[list[Example]]:
    """The photos among the files, each with its copies. The rest are added to `skipped`."""
    copies: dict[str, list[Example]] = {}
    for path, label in files:
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise InvalidInputError(f"larger than the limit of {MAX_FILE_BYTES:,} bytes")
            data = path.read_bytes()
            decode(data, min_side=1)
        except (InvalidInputError, OSError) as error:
            skipped.append((path, str(error).partition(": send")[0]))
        else:
            digest = hashlib.sha256(data).hexdigest()
            copies.setdefault(digest, []).append(Example(path, label.strip(), digest))
    return copies.values()
