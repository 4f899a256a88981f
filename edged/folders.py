"""Finds photos in folders as people keep them. What a file is, `decode` decides: names prove nothing."""

import os
import unicodedata
from pathlib import Path

from edged.errors import InvalidInputError

_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}


def visible(folder: Path) -> list[Path]:
    """A folder's entries in name order, less what operating systems leave behind."""
    if not folder.is_dir():
        raise InvalidInputError(f"{folder} is not a folder")
    names = os.listdir(folder)  # noqa: PTH208  (sorting paths is several times slower)
    return [folder / name for name in sorted(names) if name[0] != "." and name.lower() not in _CLUTTER]


def photo_files(folder: Path) -> list[Path]:
    """Every file that may be a photo, at any depth."""
    files = []
    for path in visible(folder):
        if path.is_file():
            files.append(path)
        elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):  # A link may point back up.
            files += photo_files(path)
    return files


def labelled_files(folder: Path) -> list[tuple[Path, str]]:
    """Each file under `folder/LABEL/` with its label. macOS spells accents differently, so names become NFC."""
    classes = [(path, unicodedata.normalize("NFC", path.name)) for path in visible(folder) if path.is_dir()]
    return [(file, label) for path, label in classes for file in photo_files(path)]
