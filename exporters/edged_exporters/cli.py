"""The `edged-export` command. It imports what a source needs only once that source is named."""

import json
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from edged import console
from edged.errors import InvalidInputError

if TYPE_CHECKING:
    from edged_exporters.building import Exported
    from edged_exporters.source import Source

app = console.new_app("Add a model to a pool.")


def _onnx(description: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=description, metavar=metavar, rich_help_panel="For onnx:FILE")


@app.command(no_args_is_help=True)
def export(
    source: Annotated[str, Argument(help="timm:NAME, hf:NAME, hf:FOLDER, onnx:FILE or a training run's folder.")],
    out: Annotated[Path, Option(metavar="POOL", help="The pool, which is made if need be.")],
    int8: Annotated[Path | None, Option(metavar="PHOTOS_DIR", help="Use int8 if it passes on these photos.")] = None,
    fp16: Annotated[Path | None, Option(metavar="PHOTOS_DIR", help="Add fp16 for GPUs if it passes on these.")] = None,
    name: Annotated[
        str | None, Option(help="The model's name in the pool. A run's models take it as a prefix.")
    ] = None,
    labels: Annotated[Path | None, Option(metavar="FILE", help="Class names, in the model's own order.")] = None,
    replace_all: Annotated[bool, Option("--replace", help="Remove every other model from the pool.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    mean: Annotated[str | None, _onnx("The model takes (pixels / 255 - mean) / std.", metavar="R,G,B")] = None,
    std: Annotated[str | None, _onnx("Like --mean: one number or three. 1/255 is a number.", metavar="R,G,B")] = None,
    size: Annotated[str | None, _onnx("The input's size, if the graph leaves it open.", metavar="W[xH]")] = None,
    resize: Annotated[str | None, _onnx("Scale photos to cover this, then crop the centre.", metavar="W[xH]")] = None,
    stretch: Annotated[bool, _onnx("Ignore a photo's proportions when scaling it.", "--stretch")] = False,
    interpolation: Annotated[Literal["nearest", "bilinear", "bicubic", "lanczos"], _onnx("For scaling.")] = "bilinear",
    bgr: Annotated[bool, _onnx("The model takes blue first, and --mean and --std are in that order.", "--bgr")] = False,
    layout: Annotated[Literal["nchw", "nhwc"] | None, _onnx("If the input's shape does not tell.")] = None,
    output: Annotated[str | None, _onnx("The output with the scores, if several could be.", metavar="NAME")] = None,
    scores: Annotated[Literal["logits", "probabilities"] | None, _onnx("If their values do not tell.")] = None,
) -> None:
    """Export a model, check it against the original, and add it to a pool. A failure leaves the pool as it was."""
    from edged_exporters import adopting, exporting
    from edged_exporters.label_files import read_labels
    from edged_exporters.labels import checked

    for photos in (int8, fp16):
        if photos and not photos.is_dir():
            raise InvalidInputError(f"{photos} is not a folder: name a folder of photos like those you will serve")
    names = checked(read_labels(labels)) if labels else None
    hints = adopting.Hints(
        mean=_numbers("--mean", mean),
        std=_numbers("--std", std),
        size=_sides("--size", size),
        resize=_sides("--resize", resize),
        stretch=stretch,
        interpolation=interpolation,
        bgr=bgr,
        layout=layout,
        output=output,
        scores=scores,
    )
    models: list[Any]
    if source.startswith("onnx:") or (source.endswith(".onnx") and Path(source).is_file()):
        if names is None:
            raise InvalidInputError("an ONNX file does not name its classes: add --labels FILE, with one on each line")
        models = [adopting.adopt(Path(source.removeprefix("onnx:")).expanduser(), names, hints)]
    elif hints != adopting.Hints():
        raise InvalidInputError(f"{source} brings its own preprocessing: leave out the options that are for onnx:FILE")
    else:
        models = _torch_sources(source, names)
    if name is not None:
        models = [replace(model, name=name if len(models) == 1 else f"{name}-{model.name}") for model in models]

    results = exporting.export(models, out, int8=int8, fp16=fp16, replace=replace_all)
    if as_json:
        typer.echo(json.dumps({"pool": str(out), "models": [_summary(result) for result in results]}))
    else:
        for result in results:
            console.out.print(console.printable(_story(result, out)), soft_wrap=True)


def _torch_sources(source: str, labels: list[str] | None) -> "list[Source]":
    kind, _, name = source.partition(":")
    if not ((kind in ("timm", "hf") and name) or Path(source).is_dir()):
        raise InvalidInputError(f"expected timm:NAME, hf:NAME, onnx:FILE or a training run's folder, not {source!r}")
    try:
        from edged_exporters import hubs

        if kind == "timm" and name:
            return [hubs.from_timm(name, labels)]
        if kind == "hf" and name:
            return [hubs.from_transformers(name, labels)]
        from edged_exporters.from_run import sources

        return [replace(model, labels=labels or model.labels) for model in sources(Path(source))]
    except ModuleNotFoundError as error:
        fix = "install the train extra: in edged's source folder, pip install '.[train]'"
        raise InvalidInputError(f"exporting {source} needs {error.name}, so {fix}") from None


def _numbers(option: str, text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        fractions = [part.partition("/") for part in re.split(r"[,\s]+", text.strip("[]() "))]
        return [float(top) / float(bottom or 1) for top, _, bottom in fractions]
    except (ValueError, ZeroDivisionError):
        raise InvalidInputError(f"{option} takes numbers like 0.5 or 0.485,0.456,0.406, not {text!r}") from None


def _sides(option: str, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,9})(?:[xX×](\d{1,9}))?", text)):
        raise InvalidInputError(f"{option} takes a side or a width and height, like 224 or 320x240, not {text!r}")
    return int(match[1]), int(match[2] or match[1])


def _summary(result: "Exported") -> dict[str, Any]:
    card = result.card
    return {
        "name": result.name,
        "id": card.id,
        "source": card.source,
        "classes": len(card.labels),
        "stages": len(card.stages),
        "preprocess": card.preprocess.model_dump(),
        "precision": card.precision,
        "cuda_precision": card.cuda_precision if card.stages[0].cuda_graph else card.precision,
        "parity_error": result.parity_error,
        "int8": result.int8 and asdict(result.int8),
        "fp16": result.fp16 and asdict(result.fp16),
    }


def _story(result: "Exported", pool: Path) -> str:
    card, preprocess = result.card, result.card.preprocess
    resize, size = (f"{width}x{height}" for width, height in (preprocess.resize, preprocess.size))
    stages = f", {len(card.stages)} stages" if len(card.stages) > 1 else ""
    crop = "" if preprocess.stretch and size == resize else f" and cropped to {size}"
    lines = [
        f"Exported {pool / result.name}: {card.precision}, {len(card.labels):,} classes{stages}",
        f"photos are {'stretched to' if preprocess.stretch else 'scaled to cover'} {resize}{crop}",
        f"fp32 matches the original within {result.parity_error:.1e} in every log-probability",
    ]
    for precision, verdict in (("int8", result.int8), ("fp16", result.fp16)):
        if verdict:
            lines.append(f"{f'kept {precision}' if verdict.kept else f'kept fp32, not {precision}'}: {verdict.reason}")
    return "\n  ".join(lines)


def main() -> None:
    console.run(app)
