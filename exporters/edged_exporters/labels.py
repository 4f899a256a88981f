"""Class names: made fit to type as feedback, and matched with those of a pool."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from edged.card import MAX_CLASSES
from edged.errors import InvalidInputError

_IMAGENET_LANDMARKS = {0: "tench", 1: "goldfish", 281: "tabby", 500: "cliff dwelling", 999: "toilet tissue"}
_IMAGENET_NAMESAKES = {
    134: "crane (bird)",
    264: "Cardigan Welsh corgi",
    517: "crane (machine)",
    638: "maillot",
    639: "tank suit",
}


def tidy(labels: Sequence[str]) -> list[str]:
    """ImageNet's classes, which every library spells in its own way, get one short name each."""
    names = [unicodedata.normalize("NFC", str(label)).strip() for label in labels]
    short = [re.sub(r"^n\d{8}\W+", "", name).partition(",")[0].replace("_", " ") for name in names]
    if len(short) == 1000 and all(short[index].lower() == name for index, name in _IMAGENET_LANDMARKS.items()):
        return [_IMAGENET_NAMESAKES.get(index, name) for index, name in enumerate(short)]
    return names


def distinct(labels: Sequence[str]) -> list[str]:
    """For a publisher's labels, which the user cannot mend: a repeated name gains its class index."""
    names = tidy(labels)
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)]


def checked(labels: Sequence[str]) -> list[str]:
    names = tidy(labels)
    if not 2 <= len(names) <= MAX_CLASSES:
        raise InvalidInputError(f"a model needs 2 to {MAX_CLASSES:,} labels, but has {len(names):,}")
    first: dict[str, int] = {}
    for index, name in enumerate(names):
        if not name:
            raise InvalidInputError(f"class {index} has an empty label: give it a name")
        if first.setdefault(name, index) != index:
            raise InvalidInputError(f"classes {first[name]} and {index} are both called {name!r}: rename one")
    return names


def align(name: str, labels: Sequence[str], pool_labels: Sequence[str]) -> list[int]:
    """The model's class for each of the pool's. Letter case and underscores count only where they must."""
    for key in (str, _loosely):
        classes, wanted = {key(label): index for index, label in enumerate(labels)}, list(map(key, pool_labels))
        if len(classes) == len(labels) == len(wanted) and classes.keys() == set(wanted):
            return [classes[label] for label in wanted]
    raise InvalidInputError(
        f"{name} has {len(labels):,} labels and the pool has {len(pool_labels):,}, and they differ "
        f"(only in the model: {_missing(labels, pool_labels)}; only in the pool: {_missing(pool_labels, labels)}). "
        "A pool's models share one label set: export to another pool, or add --replace to swap out all that it holds"
    )


def _loosely(label: str) -> str:
    return label.replace("_", " ").casefold()


def _missing(these: Sequence[str], others: Sequence[str]) -> str:
    known = set(others)
    names = [repr(label) for label in these if label not in known]
    return ", ".join(names[:3] + ["..."] * (len(names) > 3)) or "none"
