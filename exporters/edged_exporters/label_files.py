"""Reads the file that names a model's classes."""

import ast
import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path

from edged.card import MAX_CARD_BYTES
from edged.errors import InvalidInputError

_MAX_LITERAL_CHARACTERS = 1_000_000  # Python's parser takes a hundred times this in memory.
_HEADING = re.compile(r"(class|label|categor(y|ie)|name)(e?s)?([ _]?names?)?", re.IGNORECASE)
_STRUCTURE = re.compile(r"""\{|\[\s*["'\[{\d]""")
_NUMBERED = re.compile(r'"?[\d.]+"?[,;\t]|.*[,;\t]"?\d+(\.0)?"?$')
_FORMS = "give one label on each line, two columns of class index and label, or a JSON list or object"


def read_labels(path: Path) -> list[str]:
    """The labels in class order."""
    with path.open("rb") as file:
        data = file.read(MAX_CARD_BYTES + 1)
    if len(data) > MAX_CARD_BYTES:
        raise InvalidInputError(f"{path} is larger than the limit of {MAX_CARD_BYTES:,} bytes: {_FORMS}")
    try:
        text = data.decode(json.detect_encoding(data)).strip()
        names = _from_structure(_parse(text)) if _STRUCTURE.match(text) else _from_lines(text)
    except UnicodeDecodeError:
        raise InvalidInputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (ValueError, TypeError, SyntaxError, RecursionError, csv.Error) as error:
        raise InvalidInputError(f"cannot read labels from {path} ({error}): {_FORMS}") from None
    if odd := next((name for name in names if re.search(r"[\x00-\x1f\x7f]", name)), None):
        raise InvalidInputError(f"the label {odd!r:.80} in {path} holds a control character: {_FORMS}")
    return [name.replace("\xa0", " ") for name in names]


def _parse(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        if len(text) > _MAX_LITERAL_CHARACTERS:
            raise
        return ast.literal_eval(text)  # What printing a Python list or dict gives.


def _from_structure(value: object) -> list[str]:
    if isinstance(value, dict):
        for key in ("id2label", "labels", "classes", "names"):
            if isinstance(value.get(key), dict | list):
                return _from_structure(value[key])
        # Keras gives each class an id, then its name.
        pairs = [
            [str(key), _name(item[-1] if isinstance(item, list) and item else item)] for key, item in value.items()
        ]
        if names := _by_index(pairs):
            return names
        raise ValueError("its class indices must count from 0 or 1, with no gap")
    if isinstance(value, list):
        return [_name(item) for item in value]
    raise ValueError("it holds no list of labels")


def _name(item: object) -> str:
    if isinstance(item, str | int):
        return str(item)
    raise ValueError(f"a label must be text, not {item!r:.60}")


def _from_lines(text: str) -> list[str]:
    lines = [line.strip(" \xa0") for line in text.splitlines() if line.strip(' \xa0\t,;"')]
    lines = [line for line in lines if not re.match(r"#\s|sep=.$", line)]
    for rows in _tables(lines):
        start = next((at for at, row in enumerate(rows) if len(row) > 1 and any(map(str.isdecimal, row))), None)
        if start is not None and len(rows) - start > max(start // 4, 1) and (names := _by_index(rows[start:])):
            return names  # The rows before `start` are a title and headings.
    if len(lines) == 1:
        return next((rows[0] for rows in _tables(lines) if len(rows[0]) > 1), lines)
    names = [line.strip("\t,;") for line in lines]
    names = [next(csv.reader([name]))[0] if re.fullmatch(r'"([^"]|"")*"', name) else name for name in names]
    if len(names) > 2 and sum(bool(_NUMBERED.match(name)) for name in names) > len(names) / 2:
        raise ValueError("each row needs a whole class index, counting from 0 or 1 with no gap or repeat")
    return names[1:] if names and _HEADING.fullmatch(names[0]) else names


def _tables(lines: list[str]) -> Iterator[list[list[str]]]:
    """Each way in which the lines may split into columns."""
    for delimiter in "\t;,|":
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        yield [[cell.strip() for cell in row if cell.strip()] for row in rows]
    yield [re.split(r"(?<=\d)(?::\s*|[.)]\s+)", line, maxsplit=1) for line in lines]
    if any(line.startswith("0 ") for line in lines):  # Without a 0, "1 star" and "2 stars" are whole names.
        yield [line.split(maxsplit=1) for line in lines]


def _by_index(rows: list[list[str]]) -> list[str] | None:
    """The other column in the order of the one that numbers the rows, if one does."""
    for column in (0, -1):
        numbers = [int(row[column]) if len(row) > 1 and row[column].isdecimal() else -1 for row in rows]
        if sorted(numbers) in (list(range(len(rows))), list(range(1, len(rows) + 1))):
            if wide := next((row for row in rows if len(row) > 2), None):
                raise ValueError(f"the row {wide!r:.80} has {len(wide)} columns, so its label is unclear")
            return [row[~column] for _, row in sorted(zip(numbers, rows, strict=True))]
    return None
