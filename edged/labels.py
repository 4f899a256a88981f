"""A pool's classes, and finding one by the name that a person typed."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from edged.card import label_set_id
from edged.errors import InvalidInputError

_MAX_NAME = 1000


def _loose(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


class LabelSet:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        self.id = label_set_id(names)

    @cached_property
    def _by_loose_name(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for index, name in enumerate(self.names):
            found[_loose(name)].append(index)
        return dict(found)

    def index(self, name: str) -> int:
        """The class with this name. Case, spacing and underscores matter only where they tell two classes apart."""
        shown, loose = repr(name[:80]), _loose(name[:_MAX_NAME])
        alike = self._by_loose_name.get(loose, [])
        matches = [index for index in alike if self.names[index] == name.strip()] or alike
        if len(matches) > 1:
            raise InvalidInputError(f"label {shown} is ambiguous: send one of the class indices {matches[:10]}")
        if not matches:
            near = [self.names[found[0]][:80] for key, found in self._by_loose_name.items() if loose and loose in key]
            hint = f"did you mean {' or '.join(map(repr, near[:3]))}?" if near else "`edged describe` lists them"
            raise InvalidInputError(f"label {shown} is not one of the {len(self.names):,} classes: {hint}")
        return matches[0]

    def check(self, index: int) -> int:
        if index >= len(self.names):
            raise InvalidInputError(f"class_index must be from 0 to {len(self.names) - 1}, not {index}")
        return index
