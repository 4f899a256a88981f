"""`edged-bench timings`: everything but the models. They are toys here, so what is timed is edged's own work."""

import io
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

from edged import Client
from edged.imaging import decode
from edged_bench import markdown
from edged_bench.launch import serving
from edged_bench.toys import write_model

_POOLS = ((5, 1000), (50, 1000), (5, 2000), (5, 20_000))  # Models and classes.
_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF")
_SIZES = ((1280, 960), (4032, 3024))
_CALLS = 1000


def timings(photo: Annotated[Path, typer.Argument(help="A detailed photo, the larger the better.")]) -> None:
    """Time start-up, calls, commands and formats, each at a usual size and at ten times that."""
    image = decode(photo.read_bytes()).image
    with tempfile.TemporaryDirectory() as scratch:
        folders = (Path(scratch, str(number)) for number in itertools.count())
        header = (
            "Models x classes",
            "Start",
            "Restart",
            "Infer",
            "Audit",
            "Feedback",
            "Feedback, 32 callers",
            "Status",
        )
        print(markdown.table(header, [_calls(next(folders), *shape) for shape in _POOLS]), end="\n\n")
        few, many = (dict(_commands(next(folders), image, count)) for count in (200, 2000))
        print(
            markdown.table(("Command", "N = 200", "N = 2,000"), [[name, few[name], many[name]] for name in few]),
            end="\n\n",
        )
        print(markdown.table(("Infer", *_FORMATS), list(_formats(next(folders), image))))


def _time(work: Callable[[], object], repeats: int = 1) -> str:
    times_s = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times_s.append(time.perf_counter() - started)
    return _spell(statistics.median(times_s))


def _spell(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def _encode(image: Image.Image, kind: str, size: tuple[int, int]) -> bytes:
    data = io.BytesIO()
    image.resize(size).save(data, kind, enc_params={"preset": "ultrafast"}, speed=10, compress_level=1)
    return data.getvalue()


def _write_pool(folder: Path, models: int, classes: int, side: int = 8) -> Path:
    chance, labels = np.random.default_rng(0), [f"class {number}" for number in range(classes)]
    shared = chance.normal(0, 20, (3, classes))
    for number in range(models):
        write_model(folder / "pool", f"m{number}", shared + chance.normal(0, 2, shared.shape), labels=labels, side=side)
    return folder / "pool"


def _calls(folder: Path, models: int, classes: int) -> list[str]:
    pool, colours = _write_pool(folder, models, classes), np.random.default_rng(0).integers(0, 256, (_CALLS, 3))
    photos = itertools.cycle([_encode(Image.new("RGB", (1, 1), tuple(rgb)), "BMP", (8, 8)) for rgb in colours.tolist()])
    started = time.perf_counter()
    with serving(pool, state=folder / "state") as server, Client(server.address) as client:
        start = _spell(time.perf_counter() - started)
        answers = iter([client.infer(next(photos)) for _ in range(2 * _CALLS)])

        def label(_: object = None) -> None:
            answer = next(answers)
            client.feedback(answer.ticket, answer.predictions[0].label)

        feedback = _time(label, _CALLS)
        with ThreadPoolExecutor(32) as threads:
            started = time.perf_counter()
            list(threads.map(label, range(_CALLS)))
            together = f"{_CALLS / (time.perf_counter() - started):,.0f} a second"
        infer = _time(lambda: client.infer(next(photos)), _CALLS)
        audit, status = _time(lambda: client.infer(next(photos), audit=True), 50), _time(client.status, 5)
    started = time.perf_counter()
    with serving(pool, state=folder / "state"):
        restart = _spell(time.perf_counter() - started)
    return [f"{models} x {classes:,}", start, restart, infer, audit, feedback, together, status]


def _commands(folder: Path, image: Image.Image, count: int) -> Iterator[tuple[str, str]]:
    pool, photos, sheet = _write_pool(folder, 3, 1000), folder / "photos", folder / "sheet.csv"
    (photos / "class 0").mkdir(parents=True)
    photo = _encode(image, "JPEG", (500, 375))
    for number in range(count):
        (photos / f"class 0/{number}.jpg").write_bytes(photo)

    def run(*words: object) -> str:
        command = [sys.executable, "-m", "edged", *map(str, words)]
        return _time(partial(subprocess.run, command, check=True, capture_output=True))

    with serving(pool, state=folder / "state") as server, Client(server.address) as client:
        target, ticket = ("--target", server.address), client.infer(photo).ticket
        yield "classify N photos", run("classify", photos, "--csv", sheet, *target)
        sheet.write_bytes(sheet.read_bytes().replace(b",\r\n", b",class 0\r\n"))
        yield "feedback --csv N rows", run("feedback", "--csv", sheet, *target)
        yield "teach N photos", run("teach", photos, *target)
        yield "backup 2N labels", run("backup", folder / "state", folder / "backup")
        yield "classify one photo", run("classify", photos / "class 0/0.jpg", *target)
        yield "feedback one label", run("feedback", ticket, "class 0", *target)
        yield "explain", run("explain", ticket, *target)
        yield "status", run("status", *target)
        yield "check", run("check", pool)


def _formats(folder: Path, image: Image.Image) -> Iterator[list[str]]:
    with serving(_write_pool(folder, 1, 1000, side=224)) as server, Client(server.address) as client:
        for size in _SIZES:
            times = [_time(partial(client.infer, _encode(image, kind, size)), 5) for kind in _FORMATS]
            yield [f"{size[0] * size[1] / 1e6:.1f} MP", *times]
