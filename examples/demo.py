"""`make demo`: export a pool, serve it, classify photos, send feedback, and show what was learned."""

import csv
import shlex
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

from edged_bench.launch import serving

MODELS = ("mobilenetv2_100.ra_in1k", "resnet18.a1_in1k", "resnet50.a1_in1k")
# Openly licensed photos that scikit-image ships, each with the nearest of ImageNet's classes.
SAMPLES = {"chelsea.png": "tabby", "coffee.png": "espresso", "motorcycle_left.png": "moped", "rocket.jpg": "missile"}
POOL, STATE, PHOTOS, SHEET = (Path("demo", name) for name in ("pool", "state", "photos", "answers.csv"))


def run(*words: object, check: bool = True) -> None:
    command = [str(word) for word in words]
    print(f"\n$ {shlex.join(command)}", flush=True)
    if (code := subprocess.call(command)) and check:
        sys.exit(code)


def fill_in_labels() -> None:
    """What a person would do in a spreadsheet."""
    with SHEET.open(newline="", encoding="utf-8-sig") as file:
        rows = [(row["ticket"], SAMPLES[Path(row["photo"]).name]) for row in csv.DictReader(file)]
    with SHEET.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("ticket", "label"), *rows])


def main(own_photos: list[str]) -> None:
    PHOTOS.mkdir(parents=True, exist_ok=True)
    SHEET.unlink(missing_ok=True)
    for name in SAMPLES:
        shutil.copyfile(str(files("skimage") / "data" / name), PHOTOS / name)
    for name in MODELS:
        if not (POOL / name).exists():
            run("edged-export", f"timm:{name}", "--out", POOL)
    print(f"\n$ edged serve {POOL} --state {STATE} --listen 127.0.0.1:0 &", flush=True)
    with serving(POOL, state=STATE) as server:
        target = "--target", server.address
        run("edged", "classify", *(PHOTOS / name for name in SAMPLES), "--top-k", 3, "--csv", SHEET, *target)
        fill_in_labels()
        run("edged", "feedback", "--csv", SHEET, *target)
        for photos in own_photos:  # A folder may hold other files, which are named and skipped.
            run("edged", "classify", Path(photos).expanduser().absolute(), "--top-k", 3, *target, check=False)
        run("edged", "status", *target)


if __name__ == "__main__":
    main(sys.argv[1:])
