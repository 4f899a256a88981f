"""What every command shares: where output goes, and how a user's mistake ends."""

import io
import sys
from collections.abc import Iterable
from typing import TypeVar

import typer
from rich.console import Console
from rich.progress import track

from edged.errors import EdgedError

T = TypeVar("T")

# Labels and file names are users' text, so nothing printed is read as markup.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)


def new_app(description: str) -> typer.Typer:
    return typer.Typer(help=description, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def run(app: typer.Typer) -> None:
    """Run a command. A failure that the user can fix is one message and exit code 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may not fit the terminal's encoding.
    try:
        app()
    except (EdgedError, OSError) as error:
        err.print(f"error: {printable(str(error))}")
        sys.exit(1)


def printable(text: str) -> str:
    """Escape the characters that a terminal would obey, or could not show."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    return track(items, description, total=total, console=err, transient=True, disable=not err.is_terminal)
