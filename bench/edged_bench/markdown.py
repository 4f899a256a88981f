"""Tables that are ready for the docs."""

import re
from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(map(_line, [header, ["---"] * len(header), *rows]))


def _line(cells: Sequence[object]) -> str:
    """A model's name is the user's text, and stays text."""
    return "| " + " | ".join(re.sub(r"([\\|<\[*`])", r"\\\1", " ".join(str(cell).split())) for cell in cells) + " |"
