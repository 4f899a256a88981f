"""Safetensors files that a kill never leaves half written."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from edged.disk import write_atomically
from edged.errors import ModelError


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    plain = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(plain))


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except (safetensors.SafetensorError, OSError) as error:
        raise ModelError(f"{path} is missing or damaged: {error}") from None


def save(path: Path, network: nn.Module, optimizer: torch.optim.Optimizer | None = None, epochs: int = 0) -> None:
    tensors = dict(network.state_dict())
    if optimizer:
        tensors["/epochs"] = torch.tensor(epochs)
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"/{index}/{name}": value for name, value in state.items()}
    write_tensors(path, tensors)


def restore(path: Path, network: nn.Module, optimizer: torch.optim.Optimizer | None = None) -> int:
    """Returns the number of epochs that were done."""
    tensors = read_tensors(path)
    epochs = int(tensors.pop("/epochs", 0))
    try:
        network.load_state_dict({key: tensor for key, tensor in tensors.items() if key[0] != "/"})
    except RuntimeError:
        raise ModelError(f"{path} holds the weights of another network than its run describes") from None
    if optimizer:
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        for key in filter(lambda key: key[0] == "/", tensors):
            _, index, name = key.split("/")
            parameter, value = parameters[int(index)], tensors[key]
            # Fused optimizers walk raw memory, so their state must be laid out as its parameter is.
            placed = torch.empty_like(parameter).copy_(value) if value.ndim else value.to(parameter.device, copy=True)
            optimizer.state[parameter][name] = placed
    return epochs
