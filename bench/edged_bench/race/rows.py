"""The race's rows, and the comparisons drawn between them."""

from fnmatch import fnmatch
from typing import Literal, NamedTuple

from edged.errors import InvalidInputError

HEATS = {
    "sports": "Sports pool",
    "imagenet": "ImageNet pool",
    "9mp": "MobileNetV2, 9 MP",
    "500px": "MobileNetV2, 500 px",
}
ENTRANTS = {
    "edged": "edged",
    "edged-all": "edged --policy all",
    "engine": "edged's engine, no server",
    "triton-fp32": "Triton (Python backend), all in fp32",
    "triton-int8": "Triton (Python backend), all in int8",
    "triton-best": "Triton (Python backend), best model",
    "triton-small": "Triton (Python backend), smallest model",
    "triton": "Triton (Python backend)",
    "mlserver": "MLServer",
    "mosec": "mosec",
    "loop-fp32": "Plain fp32 loops, no server",
}
ROWS = [
    *(f"sports/{name}" for name in ("edged", "triton-fp32", "triton-int8", "triton-best", "triton-small")),
    *(f"imagenet/{name}" for name in ("edged", "triton-fp32", "triton-int8", "triton-best", "edged-all", "loop-fp32")),
    *(f"9mp/{name}" for name in ("edged", "triton", "loop-fp32")),
    *(f"500px/{name}" for name in ("edged", "triton", "mlserver", "mosec", "engine")),
]


class Target(NamedTuple):
    heat: str
    rivals: tuple[str, ...]  # The fastest of these counts.
    ratio: float | None = None
    also: Literal["within a point", "a lower p99"] | None = None
    ours: str = "edged"


TARGETS = [
    Target("sports", ("triton-fp32",), 15, "within a point"),
    Target("sports", ("triton-int8",), 5),
    Target("sports", ("triton-best",)),
    Target("sports", ("triton-small",)),
    Target("imagenet", ("triton-fp32",)),
    Target("imagenet", ("triton-int8",)),
    Target("imagenet", ("triton-best",)),
    Target("imagenet", ("loop-fp32",), 2.5, ours="edged-all"),
    Target("9mp", ("triton",), 3.5),
    Target("9mp", ("loop-fp32",), 3.5),
    Target("500px", ("triton", "mlserver", "mosec"), 1.3, "a lower p99"),
    Target("500px", ("engine",), 0.9),
]


def chosen_rows(patterns: list[str]) -> list[str]:
    """The rows that a heat, an entrant or a pattern names, in the race's order."""
    found = {word: [row for row in ROWS if word in row.split("/") or fnmatch(row, word)] for word in patterns}
    for word, rows in found.items():
        if not rows:
            raise InvalidInputError(f"--only {word!r} matches none of the rows: {', '.join(ROWS)}")
    return [row for row in ROWS if any(row in rows for rows in found.values())]
