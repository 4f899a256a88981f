"""`edged-bench record`."""

import io
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from edged.bandit import Context
from edged.bandit.cells import cell_of
from edged.console import err, printable, progress
from edged.disk import write_atomically
from edged.errors import InvalidInputError, ModelError
from edged.folders import labelled_files
from edged.imaging import decode, prepare, side_needed
from edged.labels import LabelSet
from edged.models.batching import Seat
from edged.models.cache import GraphCache
from edged.models.model import Runtime
from edged.models.pool import Member, Pool
from edged.models.residency import Residency
from edged_bench.replay.recording import FORMAT, MAX_BYTES

_MAX_PHOTO_BYTES = 64_000_000


def record(
    pool: Annotated[Path, typer.Argument(help="The folder of models.")],
    photos: Annotated[Path, typer.Argument(help="A folder of photos for each label.")],
    out: Annotated[Path, typer.Option(help="A new .npz file.")],
) -> None:
    """Run every model on every photo, on one core, and save what they said for `edged-bench replay`."""
    if out.exists() or not out.parent.is_dir():
        raise InvalidInputError(f"--out takes a new file in a folder that exists, which {out} is not")
    files = labelled_files(photos)
    with tempfile.TemporaryDirectory() as cache:
        models = Pool(pool, Runtime(GraphCache(Path(cache), cuda=False), Residency()))
        models.open()
        arrays = _by_photo(models.members, files)
    if not arrays:
        raise InvalidInputError(f"{photos} has no readable photo in a class folder, such as LABEL/photo.jpg")
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, format=FORMAT, **arrays, **_by_step(models.members))
    write_atomically(out, buffer.getvalue())
    print(f"Recorded {len(arrays['labels']):,} of {len(files):,} files in {printable(str(out))}.")


def _by_photo(members: list[Member], files: list[tuple[Path, str]]) -> dict[str, NDArray[Any]]:
    labels, side = LabelSet(members[0].card.labels), side_needed(member.card.preprocess for member in members)
    classes = {name: labels.index(name) for _, name in files}
    photo_bytes = 2 * len(labels.names) * sum(len(member.card.stages) for member in members) + 64
    if len(files) * photo_bytes > MAX_BYTES:
        raise InvalidInputError(f"this pool's recording holds {MAX_BYTES // photo_bytes:,} photos, not {len(files):,}")
    rows = []
    for path, name in progress(files, "Recording"):
        try:
            if path.stat().st_size > _MAX_PHOTO_BYTES:
                raise InvalidInputError(f"it is over the limit of {_MAX_PHOTO_BYTES:,} bytes")
            photo, outputs = decode(path.read_bytes(), side), []
            for member in members:
                seat = Seat(prepare(photo.image, member.card.preprocess))
                outputs += [member.model.run(seat, stage) for stage in range(len(member.card.stages))]
        except (InvalidInputError, ModelError, OSError) as error:
            err.print(printable(f"skipped {path}: {error}"))
            continue
        # The size is the one that the daemon would see, which stops growing a little above the models' input.
        context, logits = Context(*photo.context(side)), np.log(np.maximum(outputs, 1e-20)).astype(np.float16)
        rows.append((logits, classes[name], cell_of(context), context.resolution, *context))
    names = "logits", "labels", "group", "width", "height", "brightness", "contrast"
    arrays = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=False))
    return arrays and arrays | {"logits": arrays["logits"].swapaxes(0, 1)}


def _by_step(members: list[Member]) -> dict[str, NDArray[Any]]:
    rows = [
        (member.name, member.model.costs_ms[index], index, stage.exit_weight, member.card.vote_weight or 0.0)
        for member in members
        for index, stage in enumerate(member.card.stages)
    ]
    names = "models", "cost_ms", "stage", "exit_weight", "vote_weight"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
