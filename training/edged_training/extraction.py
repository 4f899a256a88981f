"""From pixels to what the heads read. For a large backbone on a CPU, this is nearly all of `finetune`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from edged.card import Preprocess
from edged.errors import ModelError
from edged_training.backbones import probes
from edged_training.devices import Devices
from edged_training.network import MultiExit
from edged_training.pixels import Pixels
from edged_training.trainer import batches

Extractor = Callable[[Pixels], Tensor]  # Gives the exits' pooled features side by side, on the CPU.

SAMPLE_PHOTOS = 32  # Half calibrate int8, and half judge it.
_MAX_ERROR = 0.25  # As a share of how far photos' features lie from their mean.


class _Pooling(nn.Module):
    def __init__(self, network: MultiExit) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: Tensor) -> Tensor:
        pooled = []
        for stage, probe in zip(self.network.stages, probes(self.network), strict=True):
            features = stage.body(features)
            pooled.append(probe.pool(features).float())
        return torch.cat(pooled, 1)


def exact(network: MultiExit, devices: Devices) -> Extractor:
    @torch.no_grad()
    def extract(pixels: Pixels) -> Tensor:
        model = _Pooling(network).eval()
        with devices.autocast():
            return torch.cat([model(network.normalise(devices.send(b))) for b in batches(pixels, devices)]).cpu()

    return extract


def in_int8(network: MultiExit, preprocess: Preprocess, sample: Pixels, devices: Devices) -> Extractor | None:
    """The backbone as `edged-export --int8` would serve it, unless that fails or changes the features too much."""
    from edged_exporters.graph import session_of
    from edged_exporters.int8 import quantise
    from edged_exporters.source import Source
    from edged_exporters.tracing import trace

    calibration, held_out = np.split(sample, 2)
    wanted = exact(network, devices)(held_out)
    source = Source(
        name="features",
        labels=[str(index) for index in range(wanted.shape[1])],
        preprocess=preprocess,
        stages=[_Pooling(network)],
        mean=network.mean.tolist(),
        std=network.std.tolist(),
    )
    try:
        (graph,), feed = quantise(trace(source), calibration)
        session = session_of(graph)
    except ModelError:
        return None
    run, name = partial(session.run, None), session.get_inputs()[0].name

    def extract(pixels: Pixels) -> Tensor:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # One photo on each core.
            return torch.from_numpy(np.vstack(list(pool.map(lambda one: run({name: feed(one[None])})[0], pixels))))

    error = (extract(held_out) - wanted).norm() / (wanted - wanted.mean(0)).norm()
    return extract if error < _MAX_ERROR else None
