"""Matching the class names or ids of the truth to a model's labels. Whatever could be matched wrongly is an error."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import resources

from tileloom.client.datasets.files import fold, natural_order
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing

Labels = tuple[str, ...]

_SYNSET = re.compile(r"n\d{8}(?!\d)")
_CURE = "give the model's classes as the truth names them, in the model's own order, with --labels"


@dataclass(frozen=True)
class Truth:
    labels: list[Labels | InvalidInput]
    """For each file."""
    units: Labels = ()
    """The table's 0/1 columns, if it has those."""
    tagged: bool = False
    """A cell of the table may hold several labels."""
    from_folders: bool = False
    missing: list[tuple[str, Labels]] = field(default_factory=list)
    """The names and labels of rows that are about no file."""
    other_names: Labels = ()
    """Classes that the truth has, though maybe for none of these files: empty folders, or other rows' labels."""

    @cached_property
    def names(self) -> Labels:
        found = {name for labels in self.labels if isinstance(labels, tuple) for name in labels}
        return self.units or tuple(sorted(found, key=natural_order))


@cache
def imagenet_synsets() -> Labels:
    return tuple(_SYNSET.findall(resources.files(__package__).joinpath("imagenet_synsets.txt").read_text("ascii")))


def numbers(count: int) -> Labels:
    return tuple(map(str, range(count)))


def as_id(name: str) -> int | None:
    match = re.fullmatch(r"(\d{1,18})(?:[.,]0*)?", name)
    return int(match[1]) if match else None


def spaced(name: str) -> str:
    """The same for `Labrador_retriever` and `labrador retriever`."""
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", fold(name).replace("_", " ")).strip()


class LabelIndex:
    """Finds a label under the other spellings of its name."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = tuple(labels)
        self._spellings: dict[tuple[int, object], list[str]] = defaultdict(list)
        for label in labels:
            synonyms = [spaced(part) for part in _SYNSET.sub("", label).split(",")]
            keys = [*enumerate(self._keys(label)), (5, synonyms[0]), *((6, synonym) for synonym in set(synonyms))]
            for key in keys:
                self._spellings[key].append(label)
        for synset, label in zip(imagenet_synsets(), self._imagenet_labels(), strict=False):
            self._spellings[4, synset] = [label]

    @staticmethod
    def _keys(name: str) -> list[object]:
        """From the strictest to the loosest."""
        synset = _SYNSET.match(name)
        return [name, fold(name), spaced(name), as_id(name), synset and synset[0]]

    def _imagenet_labels(self) -> Labels:
        """ImageNet's thousand, where their names prove the usual order. Some models put a background class first."""
        last = self.labels[-1000:]
        proved = len(self.labels) in (1000, 1001) and "tench" in fold(last[0]) and "toilet" in fold(last[-1])
        return last if proved else ()

    def find(self, name: str) -> str | None:
        for key in enumerate([*self._keys(name), spaced(name), spaced(name)]):
            if key[1] is not None and (found := self._spellings.get(key)):
                return found[0] if len(found) == 1 else None
        return None


def _by_index(truth: Truth, names: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """Class ids as positions among the labels, where the ids leave no other reading."""
    count, ids = len(labels), {name: as_id(name) or 0 for name in names}
    if max(ids.values()) >= count or 0 not in {*ids.values(), *map(as_id, truth.other_names)}:
        choices = [f"--labels {start}..{start + count - 1}" for start in (0, 1) if max(ids.values()) < start + count]
        raise InvalidSettings(
            f"the truth has the class ids {listing(names, 6)}, and nothing shows which is the first of the model's "
            f"{count} classes; {_CURE}" + (f", as in {' or '.join(choices)}" if choices else "")
        )
    widths = {len(name) for name in names}
    if truth.from_folders and (len(widths) > 1 or min(widths) < len(str(count - 1))):
        raise InvalidSettings(
            f"the folders {listing(names, 4)} sort differently as text (0, 1, 10, 2) and as numbers, so it is not "
            f"known which order the model was trained with; {_CURE}, as in --labels 0..{count - 1}"
        )
    return {name: labels[index] for name, index in ids.items()}


def match_labels(truth: Truth, labels: Sequence[str], labelled: bool, ignore: Collection[str] = ()) -> dict[str, str]:
    """The model's label for each name in the truth. `labelled` is false if the labels are only positions."""
    index, names = LabelIndex(labels), [name for name in truth.names if name not in ignore]
    are_ids = bool(names) and all(as_id(name) is not None for name in names)
    if are_ids and (not labelled or all(as_id(label) is None for label in labels)):
        found = _by_index(truth, names, labels)
    else:
        found = {name: label for name in names if (label := index.find(name)) is not None}
    if unmatched := [name for name in names if name not in found]:
        have = f"the labels are {listing(labels)}" if labelled else f"its {len(labels)} classes have no labels"
        cure = "if it numbers them as ImageNet models do, add --labels imagenet"
        cure = cure if len(labels) == 1000 and _SYNSET.match(unmatched[0]) else _CURE
        raise InvalidSettings(f"the model has no class {listing(map(repr, unmatched))} ({have}); {cure}")
    if truth.units and len(names) < len(labels):
        raise InvalidInput(f"the truth has no column for {listing(sorted(set(labels) - set(found.values())))}")
    return found


def describe_matches(found: Iterable[tuple[str, str]], what: str) -> list[str]:
    """A note on names that stand for a label of quite another name."""
    pairs = [f"{name} = {label}" for name, label in found if spaced(name) != spaced(label) and as_id(label) is None]
    return [f"{what} {listing(pairs, 6)}."] if pairs else []
