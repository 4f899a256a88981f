"""Follows a pool's folder. A change is loaded and warmed before it is served, and a broken one never is."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from edged.card import CARD_FILE, Card, model_folders, read_card
from edged.disk import fingerprint
from edged.errors import ModelError
from edged.models.model import Model, Runtime, load_model


@dataclass(frozen=True)
class Member:
    """A model under the name and card that it has in the pool now."""

    folder: Path
    card: Card
    model: Model

    @property
    def name(self) -> str:
        return self.folder.name.encode(errors="replace").decode()


class Pool:
    """One thread calls `refresh` and `sweep`."""

    def __init__(self, folder: Path, runtime: Runtime, threads: int = 1) -> None:
        self.folder = folder
        self.runtime = runtime
        self.members: list[Member] = []  # Distinct models with one label set. Once filled, never empty.
        self.broken: dict[str, str] = {}  # By name: why its files cannot be served.
        self.passed_over: dict[str, str] = {}  # By name: why something sound is not served.
        self._threads = threads
        self._seen: dict[Path, object] = {}
        self._sound: dict[Path, Member] = {}  # Each folder's last good model.
        self._alive: WeakValueDictionary[str, Model] = WeakValueDictionary()  # Requests in flight hold these too.

    def open(self) -> None:
        """The first load, which tolerates nothing broken."""
        self.refresh()
        if self.broken:
            raise ModelError("; ".join(f"model {name}: {problem}" for name, problem in self.broken.items()))
        if len({member.card.labels for member in self._sound.values()}) > 1:
            sizes = ", ".join(f"{member.name} has {len(member.card.labels)}" for member in self._sound.values())
            raise ModelError(f"the models of a pool must have the same labels in the same order, but {sizes}")
        self.sweep()

    def refresh(self) -> bool:
        """Take in what has changed, and say whether `members` did."""
        try:
            found = {folder: fingerprint(folder.glob("*")) for folder in model_folders(self.folder)}
        except OSError as error:
            raise ModelError(f"cannot read the pool: {error}") from None
        changed = [folder for folder in found if found[folder] != self._seen.get(folder)]
        if changed:
            with ThreadPoolExecutor(self._threads if not self.members else 1) as executor:
                list(executor.map(self._load, changed))
        self._seen = found
        self._sound = {folder: self._sound[folder] for folder in found if folder in self._sound}
        self.broken = {folder.name: self.broken[folder.name] for folder in found if folder.name in self.broken}
        if not self._sound:
            if self.broken and not self.members:
                return False
            raise ModelError(f"{self.folder} holds no model: add one with `edged-export SOURCE --out POOL`")
        before, self.members = self.members, self._choose()
        self.passed_over |= {f.name: f"it has no {CARD_FILE}" for f in found.keys() - self._sound.keys()}
        return list(map(id, before)) != list(map(id, self.members))

    def retry(self) -> None:
        """Have the next refresh try the broken models again, in case the fault was the machine's."""
        self._seen = {folder: seen for folder, seen in self._seen.items() if folder.name not in self.broken}

    def sweep(self) -> None:
        """Free the memory and cache of models that have left the pool, once their last request has ended."""
        alive = dict(self._alive)
        cache = self.runtime.cache
        self.runtime.residency.keep_only(set(alive))
        cache.keep_only(graph for model in alive.values() for graph in model.card.graphs(cache.cuda))

    def _load(self, folder: Path) -> None:
        self.broken.pop(folder.name, None)
        if folder not in self._sound and not (folder / CARD_FILE).exists():
            return
        try:
            card = read_card(folder)
            if model := self._alive.get(card.id):
                for graph in card.graphs(self.runtime.cache.cuda):
                    graph.verify(folder / graph.name)
            model = self._alive.setdefault(card.id, model or load_model(folder, card, self.runtime))
            self._sound[folder] = Member(folder, card, model)
        except (ModelError, OSError) as error:
            self.broken[folder.name] = str(error)

    def _choose(self) -> list[Member]:
        """The labels being served stay while any model has them, so a new set takes over whole."""
        sound = list(self._sound.values())
        votes = Counter(member.card.labels for member in sound)
        serving = self.members[0].card.labels if self.members else None
        labels = serving if serving in votes else votes.most_common(1)[0][0]
        chosen: dict[str, Member] = {}
        self.passed_over = {}
        for member in sound:
            if member.card.labels != labels:
                self.passed_over[member.name] = "its labels differ from those being served"
            elif (twin := chosen.setdefault(member.card.id, member)) is not member:
                self.passed_over[member.name] = f"it is the same model as {twin.name}"
        return list(chosen.values())
