"""Kinds of argument that several commands take."""

import math
from typing import Any

import typer

from edged.errors import InvalidInputError


def number(description: str, least: float, most: float, panel: str | None = None) -> Any:
    """An option for a number within bounds, which NaN is not."""

    def check(value: float | None) -> float | None:
        if value is not None and math.isnan(value):
            raise typer.BadParameter(f"expected a number from {least:g} to {most:g}, not nan")
        return value

    return typer.Option(help=description, min=least, max=most, callback=check, rich_help_panel=panel)


def sweep(flag: str, text: str, kind: type[int] | type[float], most: float) -> list[Any]:
    try:
        levels = [kind(word) for word in text.split(",")]
        if all(0 < level <= most for level in levels):
            return levels
    except ValueError:
        pass
    numbers = "whole numbers" if kind is int else "numbers"
    raise InvalidInputError(f"{flag} takes {numbers} above 0 and up to {most:.0f}, such as 4 or 1,2,4, not {text!r}")
