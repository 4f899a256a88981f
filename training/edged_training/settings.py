"""What a run is asked to do. The command line takes its defaults from here, and a run folder keeps a copy."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Architecture = Literal["resnet18", "vgg16", "densenet-bc", "mobilenetv2"]
Heads = Literal["paper", "exits", "none"]
Resolution = Literal["full", "150x80", "300x150"]

PAPER_BACKBONES = ("mobilenetv2_100.ra_in1k", "inception_v3.tv_in1k", "inception_resnet_v2.tf_in1k")
PAPER_RECIPE = {"epochs": 511, "restarts": True, "cutout": 0.5}


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    seed: int = Field(default=0, ge=0, lt=2**32)
    validation_share: float = Field(default=0.1, ge=0, le=0.5)
    test_photos: int | None = Field(default=None, ge=0)  # The most that are scored.
    flip: bool = True
    epochs: int = Field(default=15, ge=1, le=100_000)
    batch_size: int = Field(default=128, ge=2)
    learning_rate: float = Field(default=0.1, gt=0)
    restarts: bool = False  # SGDR's warm restarts, in place of one warm-up and one cosine.
    cutout: float = Field(default=0, ge=0, lt=1)  # The side of the erased square, as a share of the picture's.


class Joint(Settings):
    command: Literal["joint"] = "joint"
    arch: Architecture = "resnet18"
    width: float = Field(default=1, gt=0, le=8)
    networks: int = Field(default=1, ge=1, le=50)
    heads: Heads = "paper"
    size: int = Field(default=32, ge=32, le=512)
    k: float = Field(default=1, ge=0.01, le=100)
    mu: float = Field(default=0.5, ge=0.01, le=100)
    epsilon: float = Field(default=10, ge=1, le=1000)


class Finetune(Settings):
    command: Literal["finetune"] = "finetune"
    backbones: tuple[str, ...] = Field(default=PAPER_BACKBONES, min_length=1, max_length=50)
    resolutions: tuple[Resolution, ...] = ("full",)
    whole: bool = False
    exits: bool = False
    test_photos: int | None = Field(default=1000, ge=0)
    epochs: int = Field(default=5, ge=1, le=100_000)
    batch_size: int = Field(default=32, ge=2)
    learning_rate: float = Field(default=3e-4, gt=0)


AnySettings = Annotated[Joint | Finetune, Field(discriminator="command")]
