"""What a graph must pass before it is published. Every check runs it as the daemon does."""

import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edged.errors import ModelError
from edged.models.network import Network, Probabilities
from edged_exporters.draft import Pixels
from edged_exporters.parallel import each

MAX_ERROR = 0.02  # In any log-probability, which is 2% of the probability.
MIN_SPEEDUP = 1.1
MIN_AGREEMENT = 0.97
CONFIDENT = 0.5
MIN_CONFIDENT_PHOTOS = 10
_MAX_MOVED = 0.05  # The share of probability.
_CUDA_BATCH = 16


def check_parity(network: Network, pictures: Pixels, expected: NDArray[np.floating]) -> float:
    """Fail unless every exit gives `expected` at each of several batch sizes. Returns the largest error."""
    if not np.isfinite(expected).all():
        raise ModelError("the model gives NaN or infinite scores: check its weights and its normalisation")
    worst = 0.0
    for size in (1, 3, len(pictures)):
        found, wanted = network.predict(pictures[:size]), expected[:, :size]
        if found.shape != wanted.shape:
            raise ModelError(f"at batch size {size} the export gives scores shaped {found.shape}, not {wanted.shape}")
        error = float(np.abs(np.log(found + 1e-7) - np.log(wanted + 1e-7)).max())
        if not error <= MAX_ERROR:
            raise ModelError(
                f"at batch size {size} the export differs from the original by {error:.3g} in a log-probability, over "
                f"the limit of {MAX_ERROR}: check that the model is deterministic, and treats each picture on its own"
            )
        worst = max(worst, error)
    return worst


def check_batching(network: Network, photos: Pixels) -> None:
    """Fail if a photo's answer depends on its batch by more than rounding to bytes explains."""
    alone = np.concatenate([network.predict(photo[None]) for photo in photos], axis=1)
    if (moved := np.abs(network.predict(photos) - alone).sum(2).max() / 2) > _MAX_MOVED:
        raise ModelError(f"in a batch, {moved:.0%} of a photo's probability moves to other classes")


@dataclass(frozen=True)
class Verdict:
    """Whether a lower precision is kept, and why. What was not measured is None."""

    kept: bool
    reason: str
    speedup: float | None = None
    agreement: float | None = None
    confident_photos: int = 0


def gate(fp32: Network, candidate: Network, photos: Pixels, *, cuda: bool = False, timed: bool = True) -> Verdict:
    """The two take turns on each photo, timed by the thread's CPU clock, so that a busy machine misleads neither."""
    size, clock = (_CUDA_BATCH, time.perf_counter) if cuda else (1, time.thread_time)

    def compare(start: int) -> tuple[Probabilities, Probabilities, float, float]:
        batch, began = photos[start : start + size], clock()
        expected, between = fp32.predict(batch), clock()
        return expected, candidate.predict(batch), between - began, clock() - between

    rows = each(compare, range(0, len(photos), size), "Comparing with fp32", alone=cuda)
    expected, found, slow, fast = zip(*rows, strict=True)
    speedup = float(np.median(np.divide(slow, fast))) if timed else None
    return judge(np.concatenate(expected, axis=1), np.concatenate(found, axis=1), speedup)


def judge(fp32: NDArray[np.float32], candidate: NDArray[np.float32], speedup: float | None) -> Verdict:
    """Probabilities are shaped (stages, photos, classes). The exit that agrees least decides."""
    if not np.isfinite(candidate).all():
        return Verdict(False, "it gives NaN or infinite scores", speedup)
    confident, same = fp32.max(2) > CONFIDENT, fp32.argmax(2) == candidate.argmax(2)
    exits = [agreed[sure] for agreed, sure in zip(same, confident, strict=True) if sure.sum() >= MIN_CONFIDENT_PHOTOS]
    if not exits:
        count = int(confident.sum(1).max())
        reason = (
            f"fp32 is over {CONFIDENT:.0%} confident on {count} of {fp32.shape[1]} held-out photos, and it takes "
            f"{MIN_CONFIDENT_PHOTOS} to judge: give more photos of the model's classes"
        )
        return Verdict(False, reason, speedup, None, count)
    worst = min(exits, key=np.mean)
    agreement = float(worst.mean())
    close, fast = agreement >= MIN_AGREEMENT, speedup is None or speedup >= MIN_SPEEDUP
    reason = f"it agrees with fp32 on {agreement:.1%} of {len(worst)} confident photos"
    reason += "" if close else f" (under the {MIN_AGREEMENT:.0%} needed)"
    if speedup is None:
        reason += ", emulated on the CPU: with no GPU here, its speed is unmeasured"
    else:
        reason += f" and is {speedup:.2f} times as fast" + ("" if fast else f" (under the {MIN_SPEEDUP} needed)")
    return Verdict(close and fast, reason, speedup, agreement, len(worst))
