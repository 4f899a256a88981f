import os
import shutil

import numpy as np
import pytest
from kit import encode, photo
from PIL import Image

from edged.card import Preprocess
from edged.errors import InvalidInputError
from edged.imaging import decode, prepare
from edged_training.dataset import survey
from edged_training.pixels import load, open_photo


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def names(dataset, split):
    return {example.path.name for example in dataset.splits[split]}


def digests(dataset, split):
    return {example.digest for example in dataset.splits[split]}


def reasons(dataset):
    return {path.name: reason for path, reason in dataset.skipped}


def test_a_photo_keeps_its_split_as_the_folder_grows_and_files_are_renamed(tmp_path, write_photos):
    before = survey(write_photos(tmp_path, 40), 0.2)
    for path in list((tmp_path / "red").iterdir()):
        path.rename(path.with_name(f"renamed {path.name}"))
    after = survey(write_photos(tmp_path, 30, seed=1, labels=["a new class", "green"]), 0.2)
    assert 12 <= len(before.splits["validation"]) <= 36
    assert digests(before, "validation") < digests(after, "validation")
    assert digests(before, "train") < digests(after, "train")


def test_validation_comes_from_train_and_a_test_photo_is_never_learned(data, tmp_path):
    folder = shutil.copytree(data, tmp_path / "data")
    shutil.copy(folder / "test/red/2-0.png", folder / "train/red/leak.png")
    dataset = survey(folder, 0.5)
    assert {example.path.parts[-3] for example in dataset.splits["validation"]} == {"train"}
    assert len(dataset.splits["test"]) == 24
    assert reasons(dataset) == {"leak.png": f"a copy of {folder / 'test/red/2-0.png'}"}


def test_a_test_photo_that_is_not_scored_is_still_never_learned(data, tmp_path):
    folder = shutil.copytree(data, tmp_path / "data")
    shutil.copytree(folder / "test", folder / "train", dirs_exist_ok=True)
    dataset = survey(folder, 0, test_photos=5)
    assert (len(dataset.splits["train"]), len(dataset.splits["test"])) == (150, 5)


def test_a_val_folder_is_the_validation_split(tmp_path, write_photos):
    write_photos(tmp_path / "Train", 10)
    write_photos(tmp_path / "valid", 2, seed=1)
    assert {split: len(photos) for split, photos in survey(tmp_path, 0.5).splits.items()} == {
        "train": 30,
        "validation": 6,
        "test": 0,
    }


def test_a_messy_folder_gives_its_photos_and_lists_the_rest(tmp_path):
    noise = Image.effect_noise((64, 64), 60)
    files = {
        "猫/a.jpg": photo((1, 0, 0), kind="PNG"),
        "猫/b": photo((2, 0, 0), kind="WEBP"),
        "猫/2024/holiday/c.HEIC": photo((3, 0, 0), kind="HEIF"),
        "猫/copy of a.jpg": photo((1, 0, 0)),
        "猫/both.png": photo((4, 0, 0)),
        "cafe\u0301 /d.png": photo((5, 0, 0), kind="JPEG"),
        "café/e.txt": photo((6, 0, 0), kind="BMP"),
        "café/both again.png": photo((4, 0, 0)),
        "café/half.jpg": encode(noise, "JPEG")[:900],
        "café/empty.jpg": b"",
        "café/page.jpg": b"<html>404</html>",
        "café/._e.txt": b"resource fork",
        "café/Thumbs.db": b"cache",
        ".git/objects/f.png": photo((7, 0, 0)),
        "__MACOSX/猫/g.png": photo((8, 0, 0)),
        "notes.txt": b"to do",
    }
    (write(tmp_path, files) / "dogs").mkdir()
    dataset = survey(tmp_path, 0)
    assert dataset.labels == ("café", "猫")
    assert names(dataset, "train") == {"a.jpg", "b", "c.HEIC", "d.png", "e.txt"}
    expected = {
        "copy of a.jpg": "a copy of",
        "both.png": "several classes",
        "both again.png": "several classes",
        "half.jpg": "truncated",
        "empty.jpg": "empty",
        "page.jpg": "not an image",
        "notes.txt": "not in a class folder",
        "dogs": "empty class",
    }
    found = reasons(dataset)
    assert found.keys() == expected.keys()
    assert all(words in found[name] for name, words in expected.items())


def test_photos_of_trains_are_a_class_and_not_a_split(tmp_path, write_photos):
    assert survey(write_photos(tmp_path, 2, labels=["bus", "test", "train"]), 0).labels == ("bus", "test", "train")


def test_what_no_split_or_class_can_hold_is_listed(tmp_path, write_photos):
    write_photos(tmp_path / "train", 1, labels=["cat", "dog"])
    write(tmp_path, {"test/fox/fox.png": photo("red"), "more cats/cat.png": photo("blue")})
    assert reasons(survey(tmp_path, 0)).keys() == {"fox.png", "more cats"}


@pytest.mark.parametrize(
    ("paths", "complaint"),
    [
        (["a.png", "b.png"], "at least two class folders"),
        (["cat/a.png", "cat/b.png"], "found them in 1"),
        (["cat/a.png", "dog/b.png", "test/cat/c.png"], "no train/ beside it"),
        (["train/cat/a.png", "training/dog/b.png"], "merge them"),
        (["cat/a.png", " /b.png"], "blank"),
        (["cat/a.png", os.fsdecode(b"caf\xe9/b.png")], "not UTF-8"),
    ],
)
def test_a_folder_that_cannot_be_trained_on_says_why(tmp_path, paths, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        survey(write(tmp_path, {path: photo((index, 0, 0)) for index, path in enumerate(paths)}), 0)


def test_training_sees_a_turned_photo_as_the_daemon_does(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = encode(Image.linear_gradient("L").resize((600, 400)), "JPEG", exif=exif)
    dataset = survey(write(tmp_path, {"a/turned.jpg": turned, "b/plain.png": photo()}), 0)
    (example,) = (example for example in dataset.splits["train"] if example.label == "a")
    preprocess = Preprocess(size=(96, 96), resize=(96, 96))
    assert np.array_equal(load([example], preprocess)[0], prepare(decode(turned, 96).image, preprocess))
    assert open_photo(example, "150x80", 96).image.size == (53, 80)
