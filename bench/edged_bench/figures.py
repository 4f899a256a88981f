"""matplotlib, imported only when something is drawn."""

from pathlib import Path
from typing import TYPE_CHECKING

from edged.errors import InvalidInputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure(width_in: float, height_in: float) -> "Figure":
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        raise InvalidInputError(
            "plots need the bench extra: in edged's source folder, pip install '.[bench]'"
        ) from None
    matplotlib.rcParams.update({"text.parse_math": False, "axes.grid": True, "grid.alpha": 0.3})  # Names stay text.
    return Figure((width_in, height_in), dpi=120, layout="constrained")


def check_plot_path(path: Path) -> None:
    """Fail before a long run, and not after it."""
    formats = new_figure(1, 1).canvas.get_supported_filetypes()
    if path.suffix.lower().removeprefix(".") not in formats or not path.parent.is_dir():
        raise InvalidInputError(f"cannot write a plot to {path}: name a .png, .svg or .pdf in a folder that exists")
