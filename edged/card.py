"""A model's card: the contract between exporters and the daemon.

A pool holds one folder per model, named for it, with `card.json` and the files that the card names.

Each stage is one self-contained ONNX graph with one input. The first takes uint8 RGB pixels, shaped
(batch, height, width, 3), and normalises them itself. Each gives `probabilities`, shaped (batch, classes).
All but the last also give `features`, which the next stage takes.
"""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from edged.errors import ModelError

FORMAT = 1
CARD_FILE = "card.json"
MAX_CARD_BYTES = 32_000_000
MAX_CLASSES = 200_000

M = TypeVar("M", bound=BaseModel)
Side = Annotated[int, Field(ge=1, le=4096)]
Weight = Annotated[float, Field(gt=0, le=1e6)]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Preprocess(_Frozen):
    """Scale the photo to cover `resize`, or stretch it to fit, then keep `size` of its centre."""

    size: tuple[Side, Side]  # width, height
    resize: tuple[Side, Side]
    stretch: bool = False
    round_down: bool = False  # Where the crop starts at half a pixel. Transformers does, and torchvision goes to even.
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bicubic"

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.size[0] > self.resize[0] or self.size[1] > self.resize[1]:
            raise ValueError(f"size {self.size} must fit inside resize {self.resize}")
        return self


class File(_Frozen):
    """A file beside the card."""

    name: str = Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,200}$")
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")

    @classmethod
    def of(cls, path: Path) -> Self:
        with path.open("rb") as file:
            return cls(name=path.name, sha256=hashlib.file_digest(file, "sha256").hexdigest())

    def verify(self, path: Path) -> None:
        """Fail unless `path`, this file or a copy of it, holds what was exported."""
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != self.sha256:
                raise ModelError(f"{self.name} does not match its card's checksum: it is damaged or half copied")


class Stage(_Frozen):
    graph: File
    cuda_graph: File | None = None  # What a GPU runs instead. Every stage has one, or none has.
    exit_weight: Weight = 1.0  # This exit's share of the model's joint output.


class Card(_Frozen):
    format: int = FORMAT
    source: str
    labels: tuple[str, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    preprocess: Preprocess
    stages: tuple[Stage, ...] = Field(min_length=1, max_length=16)  # shallowest first
    precision: Literal["fp32", "int8"] = "fp32"
    cuda_precision: Literal["fp32", "fp16"] = "fp32"
    vote_weight: Weight | None = None  # This model's share of the pool's joint output.
    batch: int | None = Field(None, ge=1, le=1024)  # The only batch size that the graphs take, if fixed.
    probe: File | None = None  # Inputs with their exported answers, for `edged check`.
    prior: File | None = None  # Outputs on validation photos, which give the policy its start.

    @model_validator(mode="after")
    def _cuda_graphs_are_whole(self) -> Self:
        if len({stage.cuda_graph is None for stage in self.stages}) > 1:
            raise ValueError("every stage must have a cuda_graph, or none")
        return self

    @cached_property
    def id(self) -> str:
        """The content hash that keys what is learned. It changes only when the model's answers can."""
        graphs = [stage.graph.sha256 for stage in self.stages]
        prep = self.preprocess
        framing = [prep.size, prep.resize, prep.stretch, prep.interpolation, *["round_down"] * prep.round_down]
        return _digest([graphs, *framing, label_set_id(self.labels)])

    @property
    def runs_on_cuda(self) -> bool:
        """ONNX Runtime would quietly run an int8 graph on the CPU."""
        return self.precision != "int8" or self.stages[0].cuda_graph is not None

    def graphs(self, cuda: bool = False) -> list[File]:
        return [(stage.cuda_graph if cuda else None) or stage.graph for stage in self.stages]

    def files(self) -> list[File]:
        graphs = [graph for stage in self.stages for graph in (stage.graph, stage.cuda_graph)]
        return [file for file in (*graphs, self.probe, self.prior) if file]


def label_set_id(labels: Sequence[str]) -> str:
    return _digest(list(labels))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]


def model_folders(pool: Path) -> list[Path]:
    """The pool's models. Hidden folders hold exports in progress, and are passed over."""
    if not pool.is_dir():
        raise ModelError(f"{pool} is not a folder: make a pool with `edged-export SOURCE --out POOL`")
    return sorted(path for path in pool.iterdir() if path.is_dir() and not path.name.startswith("."))


def read_card(folder: Path) -> Card:
    return read_versioned(folder / CARD_FILE, Card, FORMAT)


def read_versioned(path: Path, kind: type[M], version: int) -> M:
    """A card, or a training run's manifest. The format is checked first, since a newer one may have any fields."""
    try:
        if path.stat().st_size > MAX_CARD_BYTES:
            raise ModelError(f"{path} is larger than the limit of {MAX_CARD_BYTES:,} bytes")
        fields = json.loads(path.read_bytes())
        found = fields.get("format") if isinstance(fields, dict) else None
        if found != version:
            raise ModelError(f"{path} has format {found!r}, and this edged reads {version}: upgrade edged")
        return kind.model_validate(fields)
    except ValidationError as error:
        raise ModelError(f"{path} is not a valid {kind.__name__.lower()}: {describe(error)}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"cannot read {path}: {error}") from None


def describe(error: ValidationError) -> str:
    """Pydantic's complaints on one line, without the values, which may be secrets."""
    return "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}".lstrip(": ") for item in error.errors()[:5])
