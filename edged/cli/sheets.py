"""The CSV that `edged classify` writes, and that comes back from a spreadsheet with corrections."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from edged.errors import InvalidInputError

COLUMNS = ("photo", "ticket", "predicted", "score", "label")  # People fill in the last.
MAX_BYTES = 256_000_000

_VERDICT_COLUMNS = ("label", "class_index", "correct")
_THUMBS = dict.fromkeys(["true", "yes", "y", "1"], True) | dict.fromkeys(["false", "no", "n", "0"], False)
_HEADER_WITHIN = 20  # Numbers puts a title above the header, and people add notes.
_SWALLOWED_ROW = re.compile(r"[\r\n].*\bt[\w-]{60}")  # A ticket on a later line of one cell.
_FORMULA = re.compile(r"'*\s*[=+\-@]|[\t\r]")


class Row(NamedTuple):
    number: int  # As the spreadsheet numbers it.
    cells: dict[str, str]
    overflow: bool

    def verdict(self) -> tuple[str | None, int | None, bool | None]:
        """The label, class index or thumb that was filled in, with the others None."""
        label, index, thumb = self.said
        if self.overflow:
            raise InvalidInputError("it has more cells than the header: quote a label that holds the separator")
        if "\N{REPLACEMENT CHARACTER}" in label:
            raise InvalidInputError('its label is not UTF-8 text: save the sheet as "CSV UTF-8"')
        if label and index:
            raise InvalidInputError("it has both a label and a class_index: keep one")
        if index and not re.fullmatch(r"[0-9]{1,9}([.,]0{1,2})?", index):
            raise InvalidInputError(f"class_index must be a whole number, not {index!r}")
        if label or index:
            return _unguard(label) or None, int(re.split("[.,]", index)[0]) if index else None, None
        if thumb.lower() not in _THUMBS:
            raise InvalidInputError(f"correct must be true, false, yes or no, not {thumb!r}")
        return None, None, _THUMBS[thumb.lower()]

    @property
    def said(self) -> tuple[str, ...]:
        return tuple(self.cells.get(column, "") for column in _VERDICT_COLUMNS)

    @property
    def filled_in(self) -> bool:
        return self.overflow or any(self.said)


def guard(text: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def _unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text[1:]) else text


def read_rows(path: Path) -> list[Row]:
    if path.stat().st_size > MAX_BYTES:
        raise InvalidInputError(f"{path} is over the limit of {MAX_BYTES:,} bytes: split it")
    try:
        text = path.read_bytes().decode("utf-8-sig", errors="replace")  # Only the labels need to be readable.
        for separator in ",;\t":
            records = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
            numbered = enumerate(records, 1)
            if header := _find_header(numbered):
                return [_row(number, header, cells) for number, cells in numbered if _names(cells) != header]
    except csv.Error as error:
        raise InvalidInputError(f"{path} is not valid CSV, perhaps for an unclosed quote: {error}") from None
    raise InvalidInputError(
        f"{path} must be CSV UTF-8, with a header row: ticket, and one of {', '.join(_VERDICT_COLUMNS)}"
    )


def _names(cells: list[str]) -> list[str]:
    return ["_".join(cell.lower().replace("-", " ").split()) for cell in cells]


def _find_header(numbered: Iterator[tuple[int, list[str]]]) -> list[str] | None:
    for number, cells in numbered:
        names = _names(cells)
        if "ticket" in names and set(names) & set(_VERDICT_COLUMNS):
            if doubled := [name for name in ("ticket", *_VERDICT_COLUMNS) if names.count(name) > 1]:
                raise InvalidInputError(f"row {number} has two columns named {doubled[0]}: keep one")
            return names
        if number >= _HEADER_WITHIN:
            break
    return None


def _row(number: int, header: list[str], cells: list[str]) -> Row:
    if any(_SWALLOWED_ROW.search(cell) for cell in cells):
        raise InvalidInputError(f"row {number} has an unclosed quote, which swallows the rows after it: close it")
    cells = [cell.strip() for cell in cells]
    return Row(number, dict(zip(header, cells, strict=False)), overflow=any(cells[len(header) :]))
