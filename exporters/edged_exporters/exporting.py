"""A whole export: settle the labels, build and check each model, then publish them together."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace as changed
from os import PathLike
from pathlib import Path

from edged.errors import InvalidInputError
from edged_exporters.building import Exported, build
from edged_exporters.draft import Draft
from edged_exporters.labels import align, checked
from edged_exporters.publishing import pool_labels, publish
from edged_exporters.source import Source

Folder = str | PathLike[str]


def export(
    models: Source | Draft | Sequence[Source | Draft],
    pool: Folder,
    *,
    int8: Folder | None = None,
    fp16: Folder | None = None,
    replace: bool = False,
) -> list[Exported]:
    """Add models to a pool, each in place of any with its name. With `replace`, all others leave the pool.

    `int8` and `fp16` are folders of photos on which to try those precisions.
    On failure this raises an `edged.errors.EdgedError` or an OSError, and the pool is as it was.
    """
    given = [changed(m, labels=checked(m.labels)) for m in (models if isinstance(models, Sequence) else [models])]
    names = [model.name for model in given]
    _check_names(names)
    labels = pool_labels(Path(pool), names, replace) or given[0].labels
    for model in given:  # Before anything slow.
        align(model.name, model.labels, labels)
    int8_photos, fp16_photos = (None if folder is None else Path(folder) for folder in (int8, fp16))
    with tempfile.TemporaryDirectory(prefix="edged-export-") as work:
        built = {name: Path(tempfile.mkdtemp(dir=work)) for name in names}
        results = [build(_drafted(model), labels, built[model.name], int8_photos, fp16_photos) for model in given]
        publish(built, Path(pool), replace)
    return results


def _check_names(names: Sequence[str]) -> None:
    if not names or len(set(names)) < len(names):
        raise InvalidInputError(f"expected one or more models, each with its own name, but got {names}")
    for name in names:
        if not re.fullmatch(r"\w[\w.+@-]{0,99}", name):
            raise InvalidInputError(
                f"{name!r} cannot name a model: use a letter or digit, then up to 99 of those and ._+@-"
            )


def _drafted(model: Source | Draft) -> Draft:
    if isinstance(model, Draft):
        return model
    from edged_exporters.tracing import trace  # Only this needs torch.

    return trace(model)
