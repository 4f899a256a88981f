"""Where this process computes, in what precision, and which other processes `torchrun` started with it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed, nn

from edged.console import err, printable
from edged.errors import InvalidInputError

T = TypeVar("T")
M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class Devices:
    device: torch.device
    dtype: torch.dtype
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """One process writes the run folder and speaks."""
        return self.rank == 0

    def say(self, message: str) -> None:
        if self.leads:
            err.print(printable(message))

    def place(self, network: M) -> M:
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network

    def send(self, array: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(np.array(array))
        return tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def gather(self, value: T) -> list[T]:
        """Every process's value, in order of rank."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def wait(self) -> None:
        """Until every process is here."""
        self.gather(None)


@contextmanager
def joined(choice: Literal["auto", "cpu", "cuda"] = "auto", mixed_precision: bool = True) -> Iterator[Devices]:
    index, count = int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if choice == "cuda" or (choice == "auto" and torch.cuda.is_available()):
        if index >= torch.cuda.device_count():
            raise InvalidInputError(
                f"each process needs a GPU, and torch finds {torch.cuda.device_count()}: use --device cpu"
            )
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
        dtype = torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    else:
        device = torch.device("cpu")
        dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    if count > 1:  # The others wait while the leader reports, or fits heads.
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=6))
    try:
        yield Devices(device, dtype if mixed_precision else torch.float32, int(os.environ.get("RANK", 0)), count)
    finally:
        if count > 1:
            distributed.destroy_process_group()
