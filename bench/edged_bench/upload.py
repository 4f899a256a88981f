"""`edged-bench upload`: what shrinking photos on the phone saves in bytes, and costs in accuracy."""

import io
import json
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer
from PIL import Image
from rich import box
from rich.table import Table

from edged.cli.options import Connection, Json, connected
from edged.console import out, progress
from edged.imaging import decode
from edged_bench.options import sweep
from edged_bench.samples import accuracy, read_samples


def shrink(photo: bytes, side: int, quality: int) -> bytes:
    """What docs/mobile.md has a phone do: turn the photo upright, shrink its shorter side to `side`, save a JPEG."""
    image = decode(photo).image
    if (scale := side / min(image.size)) < 1:
        image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC)
    image.save(encoded := io.BytesIO(), "JPEG", quality=quality)
    return encoded.getvalue()


@connected
def upload(
    connection: Connection,
    photos: Annotated[Path, typer.Argument(help="A folder. Subfolders named for classes give accuracy.")],
    side: Annotated[str | None, typer.Option(help="Shorter sides to try.", show_default="the daemon's advice")] = None,
    quality: Annotated[str, typer.Option(help="JPEG qualities to try.")] = "90,75",
    max_photos: Annotated[int, typer.Option(help="Use a random sample of a larger folder.", min=1)] = 5000,
    as_json: Json = False,
) -> None:
    """Compare a daemon's answers on shrunk photos with those on the originals. Serve with --frozen or --policy all."""
    qualities = sweep("--quality", quality, int, 100)
    with connection.client() as client:
        service = client.describe()
        sides = sweep("--side", side, int, 65_500) if side else [service.upload_side]
        samples = read_samples(photos, service.labels, max_photos)
        forms = {"original": None} | {f"{s} px, quality {q}": (s, q) for s in sides for q in qualities}
        sizes: dict[str, list[int]] = {name: [] for name in forms}
        answers: dict[str, list[int]] = {name: [] for name in forms}
        for sample in progress(samples, "Classifying"):
            for name, form in forms.items():
                photo = shrink(sample.photo, *form) if form else sample.photo
                sizes[name].append(len(photo))
                answers[name].append(client.infer(photo, top_k=1).predictions[0].class_index)

    rows = {
        name: {
            "mean_bytes": fmean(sizes[name]),
            "same_answer": fmean(a == b for a, b in zip(answers[name], answers["original"], strict=True)),
            "accuracy": accuracy(zip(samples, answers[name], strict=True)),
        }
        for name in forms
    }
    table = Table("upload", "mean bytes", "same answer", "accuracy", box=box.SIMPLE_HEAD)
    for name, row in rows.items():
        score = "-" if row["accuracy"] is None else f"{row['accuracy']:.1%}"
        table.add_row(name, f"{row['mean_bytes']:,.0f}", f"{row['same_answer']:.1%}", score)
    if as_json:
        print(json.dumps({"photos": len(samples), "uploads": rows}))
    else:
        out.print(table)
