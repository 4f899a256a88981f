"""From torch modules to ONNX graphs."""

import contextlib
import copy
import io
import logging
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import ModelProto

from edged.errors import InvalidInputError, ModelError
from edged_exporters.draft import Draft, Feed, Pixels
from edged_exporters.source import Source

OPSET = 20


def trace(source: Source) -> Draft:
    """Works on a copy, so the caller's modules keep their device and their mode."""
    stages = [stage.cpu().float().eval() for stage in copy.deepcopy(list(source.stages))]
    source = replace(source, stages=stages)
    feed = Feed(mean=source.mean, std=source.std)
    width, height = source.preprocess.size
    example = feed(np.zeros((2, height, width, 3), np.uint8))  # With one picture, torch would fix the batch size.
    return Draft(
        name=source.name,
        origin=source.origin,
        labels=source.labels,
        preprocess=source.preprocess,
        feed=feed,
        bodies=[_to_onnx(stage, batch) for stage, (batch, _) in zip(stages, _run(source, example), strict=True)],
        reference=partial(_probabilities, source, feed),
        exit_weights=source.exit_weights,
        vote_weight=source.vote_weight,
        prior=source.prior,
    )


def _probabilities(source: Source, feed: Feed, pixels: Pixels) -> NDArray[np.float32]:
    return np.stack([logits.softmax(1).numpy() for _, logits in _run(source, feed(pixels))])


@torch.no_grad()
def _run(source: Source, inputs: NDArray[np.float32]) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Each stage's input and logits."""
    batch, results = torch.from_numpy(inputs), []
    for index, stage in enumerate(source.stages):
        try:
            output = stage(batch.clone())  # A stage may change its input in place.
        except (RuntimeError, TypeError, ValueError, AssertionError) as error:
            raise InvalidInputError(f"stage {index} fails on floats shaped {tuple(batch.shape)}: {error}") from error
        last = index == len(source.stages) - 1
        parts = list(output) if isinstance(output, tuple | list) else [output]
        found = [tuple(part.shape) if isinstance(part, torch.Tensor) else type(part).__name__ for part in parts]
        shape = (len(batch), len(source.labels))
        if len(parts) != (1 if last else 2) or found[0] != shape or isinstance(found[-1], str):
            wanted = f"logits shaped {shape}, one for each label" + ("" if last else ", and a tensor of features")
            raise InvalidInputError(f"stage {index} must return {wanted}, but returned {', '.join(map(str, found))}")
        results.append((batch, parts[0]))
        batch = parts[-1]
    return results


def _to_onnx(stage: torch.nn.Module, example: torch.Tensor) -> ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            shapes = ({0: torch.export.Dim.DYNAMIC},)
            program = torch.onnx.export(stage, (example,), dynamic_shapes=shapes, opset_version=OPSET, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ModelError(f"torch cannot export {type(stage).__name__} with a dynamic batch: {reason}") from error
    assert program is not None
    return program.model_proto
