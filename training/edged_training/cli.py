"""`edged-train`: from class folders to a run folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import ValidationError
from typer import Argument, Option

from edged import console
from edged.card import describe
from edged.errors import EdgedError, InvalidInputError
from edged_training.settings import PAPER_BACKBONES, PAPER_RECIPE, Architecture, Finetune, Heads, Joint, Resolution

app = console.new_app("Train classifiers on a folder of photos. To resume a run, repeat its command.")

S = TypeVar("S", Joint, Finetune)

JOINT, FINETUNE = Joint(), Finetune()

Data = Annotated[Path, Argument(help="Class folders, or train/ with them and perhaps val/ and test/.")]
Out = Annotated[Path, Option(help="The run folder to write or resume.")]
Seed = Annotated[int, Option(help="Fixes the first weights, the order of photos and their augmentation.")]
Share = Annotated[float, Option(help="The share of training photos held out, if there is no val/.")]
TestPhotos = Annotated[int | None, Option(help="Score at most this many photos of test/, drawn fairly.")]
Flip = Annotated[bool, Option(help="Learn from mirrored photos. Turn it off where left and right matter.")]
BatchSize = Annotated[int, Option(help="Photos in a step, over all devices.")]
LearningRate = Annotated[float, Option(help="The peak of the schedule.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="auto takes a GPU if there is one.")]
Mixed = Annotated[bool, Option(help="Use 16-bit arithmetic on a GPU, and on a CPU with bfloat16.")]
Arch = Annotated[Architecture, Option(help="The network, in its form for small pictures.")]
Width = Annotated[float, Option(help="Scales every layer's channels.")]


@app.command()
def joint(
    data: Data,
    out: Out,
    arch: Arch = JOINT.arch,
    width: Width = JOINT.width,
    networks: Annotated[int, Option(help="How many to train in turn, on reweighted photos.")] = JOINT.networks,
    heads: Annotated[
        Heads, Option(help="A head at each scale: the paper's, stronger ones for early exit, or none.")
    ] = JOINT.heads,
    preset: Annotated[Literal["paper"] | None, Option(help="The paper's recipe: Cutout, SGDR, 511 epochs.")] = None,
    epochs: Annotated[int | None, Option(help="For each network.", show_default=str(JOINT.epochs))] = None,
    size: Annotated[int, Option(help="The side in pixels that photos are brought to.")] = JOINT.size,
    k: Annotated[float, Option(help="Divides the added heads' weights (equation 1).")] = JOINT.k,
    mu: Annotated[float, Option(help="The added heads' say in the answer (equation 3).")] = JOINT.mu,
    epsilon: Annotated[float, Option(help="Divides the vote weights (equation 4).")] = JOINT.epsilon,
    batch_size: BatchSize = JOINT.batch_size,
    learning_rate: LearningRate = JOINT.learning_rate,
    flip: Flip = JOINT.flip,
    validation_share: Share = JOINT.validation_share,
    test_photos: TestPhotos = JOINT.test_photos,
    seed: Seed = JOINT.seed,
    device: Device = "auto",
    mixed_precision: Mixed = True,
) -> None:
    """Train narrow multi-exit networks from scratch, to decide jointly."""
    _train(Joint, locals(), PAPER_RECIPE if preset else {})


@app.command()
def finetune(
    data: Data,
    out: Out,
    backbone: Annotated[
        list[str] | None, Option(help="A timm name. Repeat it for more.", show_default=", ".join(PAPER_BACKBONES))
    ] = None,
    three_resolutions: Annotated[
        bool, Option("--three-resolutions", help="Also fit each backbone to photos within 150x80 and 300x150.")
    ] = False,
    exits: Annotated[bool, Option("--exits", help="Add two early exits to each backbone.")] = FINETUNE.exits,
    whole: Annotated[bool, Option("--whole", help="Train the whole network, not only its heads.")] = FINETUNE.whole,
    epochs: Annotated[int, Option(help="Of --whole.")] = FINETUNE.epochs,
    batch_size: BatchSize = FINETUNE.batch_size,
    learning_rate: LearningRate = FINETUNE.learning_rate,
    flip: Flip = FINETUNE.flip,
    validation_share: Share = FINETUNE.validation_share,
    test_photos: TestPhotos = FINETUNE.test_photos,
    seed: Seed = FINETUNE.seed,
    device: Device = "auto",
    mixed_precision: Mixed = True,
) -> None:
    """Fit pretrained backbones to your classes."""
    if not whole and (epochs, batch_size, learning_rate) != (
        FINETUNE.epochs,
        FINETUNE.batch_size,
        FINETUNE.learning_rate,
    ):
        raise InvalidInputError("--epochs, --batch-size and --learning-rate need --whole: a head is fitted in one go")
    backbones = tuple(dict.fromkeys(name.removeprefix("timm:") for name in backbone or PAPER_BACKBONES))
    resolutions = get_args(Resolution) if three_resolutions else FINETUNE.resolutions
    _train(Finetune, locals(), {"backbones": backbones, "resolutions": resolutions})


@app.command()
def speed(
    data: Annotated[Path, Argument(help="Class folders of 32 x 32 pictures, such as CIFAR's train/.")],
    arch: Arch = JOINT.arch,
    width: Width = 0.25,
    photos: Annotated[int, Option(min=256, help="The photos in an epoch, taken evenly from the folder.")] = 2560,
    device: Device = "auto",
) -> None:
    """Time an epoch of `joint` against a plain DataLoader loop."""
    with _train_extra():
        from edged_training.speed import compare
    compare(_checked(Joint, {"arch": arch, "width": width}), data, photos, device)


def _train(kind: type[S], options: dict[str, Any], implied: dict[str, Any]) -> None:
    """An option that has the name of a setting is that setting."""
    given = {name: value for name, value in options.items() if name in kind.model_fields and value is not None}
    settings = _checked(kind, implied | given)
    with _train_extra():
        from edged_training.devices import joined
        from edged_training.pipeline import train
    with joined(options["device"], options["mixed_precision"]) as devices:
        train(settings, options["data"], options["out"], devices)


def _checked(kind: type[S], fields: dict[str, Any]) -> S:
    try:
        return kind(**fields)
    except ValidationError as error:
        raise InvalidInputError(describe(error)) from None


@contextmanager
def _train_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise EdgedError(f"training needs {error.name}: in edged's source folder, pip install '.[train]'") from None


def main() -> None:
    console.run(app)
