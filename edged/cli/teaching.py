"""The commands that send a daemon photos and labels."""

import csv
import json
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from edged.cli import sheets
from edged.cli.inspecting import plain, scored
from edged.cli.options import Connection, Json, connected
from edged.client import Client
from edged.console import err, printable, progress
from edged.errors import InvalidInputError, UnknownTicketError
from edged.folders import labelled_files, photo_files
from edged.v1 import edged_pb2 as pb

T = TypeVar("T")
R = TypeVar("R")

_PHOTOS_AT_ONCE, _ROWS_AT_ONCE = 4, 32


class _Sender:
    """Makes calls side by side, in order. A bad item is named and skipped; any other failure stops the command."""

    def __init__(self, at_once: int) -> None:
        self.failures: list[str] = []
        self._at_once = at_once

    def each(self, call: Callable[[T], R], items: Iterable[T], name: Callable[[T], object]) -> Iterator[tuple[T, R]]:
        with ThreadPoolExecutor(self._at_once) as executor:
            flying: deque[tuple[T, Future[R]]] = deque()
            for item in items:
                flying.append((item, executor.submit(call, item)))
                yield from self._land(flying, 2 * self._at_once, name)
            yield from self._land(flying, 0, name)

    def _land(
        self, flying: deque[tuple[T, Future[R]]], keep: int, name: Callable[[T], object]
    ) -> Iterator[tuple[T, R]]:
        while len(flying) > keep:
            item, future = flying.popleft()
            try:
                yield item, future.result()
            except (InvalidInputError, UnknownTicketError, OSError) as error:
                self.failures.append(f"{name(item)}: {getattr(error, 'strerror', error)}")
                err.print(printable(self.failures[-1]))


def _infer(client: Client, path: Path, max_bytes: int, top_k: int = 5, audit: bool = False) -> pb.InferResponse:
    if (size := path.stat().st_size) > max_bytes:  # Folders of photos hold videos too.
        raise InvalidInputError(f"the file has {size:,} bytes, over the daemon's limit of {max_bytes:,}")
    return client.infer(path, top_k, audit=audit)


@connected
def classify(
    connection: Connection,
    photos: Annotated[list[Path], typer.Argument(metavar="PHOTO...", help="Photos, or folders of them.")],
    top_k: Annotated[int, typer.Option(min=1, help="Predictions for each photo.")] = 5,
    sheet: Annotated[Path | None, typer.Option("--csv", help="Write a new sheet, for `edged feedback --csv`.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object a line.")] = False,
) -> None:
    """Classify photos. Exits 1 if any could not be read."""
    if sheet and sheet.exists():
        raise InvalidInputError(f"{sheet} exists, and may hold corrections: choose a new name")
    files = [file for path in photos for file in (photo_files(path) if path.is_dir() else [path])]
    sender = _Sender(_PHOTOS_AT_ONCE)
    with connection.client() as client, ExitStack() as stack:
        limit = client.describe().max_image_bytes
        if sheet:  # Excel reads UTF-8 only after a byte order mark.
            rows = csv.writer(stack.enter_context(sheet.open("x", newline="", encoding="utf-8-sig")))
            rows.writerow(sheets.COLUMNS)
        for path, answer in sender.each(lambda path: _infer(client, path, limit, top_k), files, str):
            name, best = printable(str(path)), answer.predictions[0]
            if sheet:
                rows.writerow([sheets.guard(name), answer.ticket, sheets.guard(best.label), f"{best.score:.3f}", ""])
            if as_json:
                print(json.dumps({"photo": str(path), **plain(answer)}))
            else:
                ran = printable(", ".join(answer.models))
                print(f"{name}: {scored(answer.predictions)}\n  ran {ran}\n  ticket {answer.ticket}")
    sys.exit(bool(sender.failures))


@connected
def feedback(
    connection: Connection,
    ticket: Annotated[str | None, typer.Argument(help="From an answer.")] = None,
    label: Annotated[str | None, typer.Argument(help="What the photo really was.")] = None,
    class_index: Annotated[int | None, typer.Option(help="The same, by number.")] = None,
    correct: Annotated[bool | None, typer.Option("--correct/--wrong", help="Thumbs up or down.")] = None,
    sheet: Annotated[Path | None, typer.Option("--csv", help="A sheet with ticket and label columns.")] = None,
    as_json: Json = False,
) -> None:
    """Say what a photo really was. Sending the same feedback twice is harmless."""
    if (ticket is None) == (sheet is None):
        raise InvalidInputError("give either a TICKET or --csv FILE")
    with connection.client() as client:
        if sheet:
            _send_sheet(client, sheet, as_json)
        elif ticket is not None:
            counted = client.feedback(ticket, label, class_index=class_index, correct=correct)
            repeat = "Not counted: this ticket already has feedback."
            print(json.dumps({"counted": counted}) if as_json else "Counted." if counted else repeat)


def _send_sheet(client: Client, sheet: Path, as_json: bool) -> None:
    rows = [row for row in sheets.read_rows(sheet) if row.filled_in]
    verdicts: dict[str, set[object]] = {}
    for row in rows:
        verdicts.setdefault(row.cells.get("ticket", ""), set()).add(row.said)

    def send(row: sheets.Row) -> bool:
        ticket, (label, class_index, correct) = row.cells.get("ticket", ""), row.verdict()
        if ticket and len(verdicts[ticket]) > 1:
            raise InvalidInputError("another row has the same ticket and says something else: keep one")
        return client.feedback(ticket, label, class_index=class_index, correct=correct)

    sender = _Sender(_ROWS_AT_ONCE)
    results = [counted for _, counted in sender.each(send, progress(rows, "Sending"), lambda row: f"row {row.number}")]
    counted, repeats, bad = sum(results), results.count(False), sender.failures
    summary = f"{counted:,} counted, {repeats:,} already had feedback, {len(bad):,} bad."
    print(json.dumps({"counted": counted, "repeats": repeats, "bad_rows": bad}) if as_json else summary)
    sys.exit(bool(bad))


@connected
def teach(
    connection: Connection,
    folder: Annotated[Path, typer.Argument(help="A folder of photos for each label.")],
    as_json: Json = False,
) -> None:
    """Teach from labelled photos: every model runs on each, and learns its label. Send each folder only once."""
    from edged.labels import LabelSet

    files = labelled_files(folder)
    if not files:
        raise InvalidInputError(f"{folder} has no photos in class folders, such as {folder / 'LABEL' / 'photo.jpg'}")
    sender = _Sender(_PHOTOS_AT_ONCE)
    with connection.client() as client:
        service = client.describe()
        labels = LabelSet(service.labels)
        classes = {name: labels.index(name) for _, name in files}  # A wrong name stops it before anything is sent.

        def send(item: tuple[Path, str]) -> bool:
            answer = _infer(client, item[0], service.max_image_bytes, audit=True)
            client.feedback(answer.ticket, class_index=classes[item[1]])
            return answer.predictions[0].class_index == classes[item[1]]

        random.Random(0).shuffle(files)  # One class after another would look like drift.
        results = [right for _, right in sender.each(send, progress(files, "Teaching"), lambda item: item[0])]
    if not results:
        raise InvalidInputError(f"none of the {len(files):,} files in {folder} is a readable photo")
    taught, accuracy, skipped = len(results), sum(results) / len(results), sender.failures
    summary = f"Taught {taught:,} photos, {accuracy:.1%} of them answered right. Skipped {len(skipped):,} files."
    print(json.dumps({"taught": taught, "accuracy": accuracy, "skipped": skipped}) if as_json else summary)
