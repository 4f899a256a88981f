"""What a run's models say of held-out photos: the accuracy for people, and the outputs for the policy's start."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from rich.table import Table
from torch import Tensor

from edged.console import out, printable
from edged.disk import write_atomically
from edged.imaging import side_needed
from edged_training import checkpoints
from edged_training.dataset import Dataset, Split
from edged_training.equations import joint_output
from edged_training.pixels import open_photo
from edged_training.run import Model, Run
from edged_training.settings import Resolution

HELD_OUT: tuple[Split, ...] = ("validation", "test")
ENSEMBLE = "ensemble"
_PRIOR_PHOTOS = 500
_CLASSES_SHOWN = 30

Logits = dict[tuple[Split, Resolution], Tensor]  # Each shaped (exits, photos, classes).


@dataclass(frozen=True)
class Trained:
    model: Model
    parameters: int
    logits: Logits

    def output(self, split: Split, resolution: Resolution) -> Tensor:
        return joint_output(list(self.logits[split, resolution].softmax(2)), self.model.exit_weights)


def write_results(run: Run, dataset: Dataset, trained: Sequence[Trained]) -> None:
    columns = []
    for split, resolution in sorted(trained[0].logits, key=lambda key: HELD_OUT.index(key[0])):
        if not dataset.splits[split]:
            continue
        labels = torch.tensor(dataset.classes(split))
        outputs = {one.model.name: one.output(split, resolution) for one in trained}
        if len(trained) > 1:
            outputs[ENSEMBLE] = joint_output(list(outputs.values()), [one.model.vote_weight or 1 for one in trained])
        scores = {name: _score(output, labels, dataset.labels) for name, output in outputs.items()}
        for one in trained:
            scores[one.model.name]["exits"] = (
                (one.logits[split, resolution].argmax(2) == labels).double().mean(1).tolist()
            )
        columns.append({"split": split, "resolution": resolution, "photos": len(labels), "models": scores})
    results = {"parameters": {one.model.name: one.parameters for one in trained}, "scores": columns}
    write_atomically(run.results, json.dumps(results, indent=2, ensure_ascii=False).encode())


def _score(output: Tensor, labels: Tensor, names: Sequence[str]) -> dict[str, Any]:
    right = output.argmax(1) == labels
    counts = zip(
        names, *(part.bincount(minlength=len(names)).tolist() for part in (labels[right], labels)), strict=True
    )
    classes = {name: {"accuracy": hits / photos, "photos": photos} for name, hits, photos in counts if photos}
    return {"accuracy": right.double().mean().item(), "classes": classes}


def write_validation(run: Run, dataset: Dataset, trained: Sequence[Trained]) -> None:
    """The photos are in order of digest, so the first are a fair sample. They take turns at each resolution."""
    examples = dataset.splits["validation"][:_PRIOR_PHOTOS]
    if not examples:
        return
    resolutions = [resolution for split, resolution in trained[0].logits if split == "validation"]
    turns = [resolutions[index % len(resolutions)] for index in range(len(examples))]
    side = side_needed(one.model.preprocess for one in trained)
    photos = (open_photo(example, turn, side) for example, turn in zip(examples, turns, strict=True))
    contexts = zip(*((photo.width, photo.height, *photo.context()[1:]) for photo in photos), strict=True)
    tensors = dict(zip(("width", "height", "brightness", "contrast"), map(torch.tensor, contexts), strict=True))
    tensors["labels"] = torch.tensor(dataset.classes("validation")[: len(examples)])
    for one in trained:
        logits = torch.stack([one.logits["validation", turn][:, index] for index, turn in enumerate(turns)], 1)
        tensors[f"logits/{one.model.name}"] = logits.log_softmax(2)
    checkpoints.write_tensors(run.validation, tensors)


def show_results(run: Run) -> None:
    results = json.loads(run.results.read_bytes())
    columns = results["scores"]
    if not columns:
        out.print("No photo was held out, so the accuracy is unknown.")
        return
    if len(columns) > len(HELD_OUT):  # One split at three resolutions is all that a terminal has room for.
        columns = [column for column in columns if column["split"] == columns[-1]["split"]]
    titles = [f"{c['split']} {c['resolution']}".removesuffix(" full") + f" ({c['photos']:,})" for c in columns]
    models = Table("model", "parameters", *titles, box=None)
    for name in columns[0]["models"]:
        parameters = results["parameters"].get(name, sum(results["parameters"].values()))
        models.add_row(name, f"{parameters / 1e6:.2f} M", *(f"{c['models'][name]['accuracy']:.1%}" for c in columns))
    models.columns[0].no_wrap = True

    last = [column for column in columns if column["resolution"] == "full"][-1]
    name, score = list(last["models"].items())[-1]
    classes = Table("class, worst first", f"{last['split']} photos", name, box=None)
    for label, counts in sorted(score["classes"].items(), key=lambda item: item[1]["accuracy"])[:_CLASSES_SHOWN]:
        classes.add_row(printable(label), f"{counts['photos']:,}", f"{counts['accuracy']:.1%}")
    out.print(models, "", classes, "")
