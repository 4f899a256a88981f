"""Shifts, flips and Cutout, done to a whole batch at once on the training device."""

import torch
from torch import Tensor


def augment(inputs: Tensor, flip: bool, cutout: float) -> Tensor:
    """Move each normalised picture by up to an eighth of its side. What is uncovered or cut out becomes zero."""
    count, channels, height, width = inputs.shape
    rows, rows_inside, rows_cut = _axis(count, height, cutout, inputs.device)
    columns, columns_inside, columns_cut = _axis(count, width, cutout, inputs.device)
    if flip:
        columns = torch.where(torch.rand(count, 1, device=inputs.device) < 0.5, width - 1 - columns, columns)
    pictures = torch.arange(count, device=inputs.device).view(-1, 1, 1)
    sources = (pictures * height + rows[:, :, None]) * width + columns[:, None, :]
    moved = inputs.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, sources.flatten())
    kept = rows_inside[:, :, None] & columns_inside[:, None, :] & ~(rows_cut[:, :, None] & columns_cut[:, None, :])
    return (moved.view(count, height, width, channels) * kept[..., None]).permute(0, 3, 1, 2)


def _axis(count: int, side: int, cutout: float, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """For each picture and position: where it is read from, if that is inside the picture, and if Cutout covers it."""
    positions = torch.arange(side, device=device)
    sources = positions + torch.randint(-(side // 8), side // 8 + 1, (count, 1), device=device)
    hole = round(side * cutout)
    into_hole = positions - torch.randint(side, (count, 1), device=device) + hole // 2
    return sources.clamp(0, side - 1), (sources >= 0) & (sources < side), (into_hole >= 0) & (into_hole < hole)
