"""Label maps: which class each value or colour of a mask stands for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tileloom.wire.errors import InvalidSettings, listing

IGNORED = -1
"""The class id of values that are left out."""
Colour = tuple[int, int, int]

_VALUE = r"\*|#[0-9a-fA-F]{6}|-?\d{1,10}(?:\.\.-?\d{1,10})?"
_ENTRY = re.compile(rf"(?P<value>{_VALUE})\s*=\s*(?P<label>.+)")
_BETWEEN_ENTRIES = re.compile(rf",\s*(?=(?:{_VALUE})\s*=|$)")
_COLOUR_LINES = (
    re.compile(r"(?P<label>[^:]+):(?P<r>\d{1,3}),(?P<g>\d{1,3}),(?P<b>\d{1,3})(:.*)?"),  # CVAT's labelmap.txt
    re.compile(r"(?P<r>\d{1,3})\s+(?P<g>\d{1,3})\s+(?P<b>\d{1,3})\s+(?P<label>.+)"),  # CamVid's label_colors.txt
)
_MOST_VALUES = 2**17


@dataclass(frozen=True)
class LabelMap:
    """Class ids, or IGNORED."""

    numbers: dict[int, int]
    colours: dict[Colour, int]
    others: int | None = None
    """For every value that is not named."""


def hex_colour(colour: Sequence[int]) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour)


def _entries(text: str) -> Iterator[tuple[str, str]]:
    """Each value and its label."""
    for line in map(str.strip, text.removeprefix("\ufeff").splitlines()):
        if _ENTRY.match(line):
            for entry in filter(None, _BETWEEN_ENTRIES.split(line)):
                value, _, label = entry.partition("=")
                yield value.strip().lower(), label.strip()
        elif found := next(filter(None, (form.fullmatch(line) for form in _COLOUR_LINES)), None):
            yield hex_colour([int(found[channel]) for channel in "rgb"]), found["label"].strip()
        elif line and not (line.startswith("#") and not re.match(r"#\w+\s*=", line)):
            raise InvalidSettings(
                f"cannot read {line[:60]!r} in the label map; write VALUE=LABEL, "
                "where a value is a number, a range such as 1..5, a colour such as #ff8000, or *"
            )


def map_labels(text: str) -> tuple[str, ...]:
    """The labels that a map names, in order."""
    return tuple(dict.fromkeys(label for _, label in _entries(text) if label != "ignore"))


def _span(text: str) -> range:
    first, _, last = text.partition("..")
    return range(int(first), int(last or first) + 1)


def _class_ids(label: str, labels: Sequence[str]) -> Sequence[int]:
    """A label, `ignore`, a class id, or a range of ids."""
    if label == "ignore" or label in labels:
        return [IGNORED if label == "ignore" else labels.index(label)]
    ids = _span(label) if re.fullmatch(r"\d{1,10}(\.\.\d{1,10})?", label) else range(0)
    if not ids or ids[-1] >= len(labels):
        raise InvalidSettings(f"the label map names {label!r}, which is neither `ignore` nor one of {listing(labels)}")
    return ids


def parse_label_map(text: str, labels: Sequence[str]) -> LabelMap:
    """From `VALUE=LABEL,...`, lines of that form, or the lines of CVAT's or CamVid's file of colours."""
    named: dict[int | str, int] = {}
    for value, label in _entries(text):
        keys: Sequence[int | str] = [value] if value[0] in "*#" else _span(value)
        ids = _class_ids(label, labels)
        if not 0 < len(keys) <= _MOST_VALUES - len(named):
            raise InvalidSettings(f"the label map's range {value} is empty, or it names over {_MOST_VALUES:,} values")
        if len(ids) not in (1, len(keys)) or (value[0] == "#" and len(value) != 7):
            raise InvalidSettings(f"in the label map, {value} does not fit {label}")
        for index, key in enumerate(keys):
            if named.setdefault(key, ids[index % len(ids)]) != ids[index % len(ids)]:
                raise InvalidSettings(f"the label map gives {key} two labels")
    if not named:
        raise InvalidSettings("the label map is empty; write VALUE=LABEL,...")
    others = named.pop("*", None)
    numbers = {key: class_id for key, class_id in named.items() if isinstance(key, int)}
    colours = {
        (int(key[1:3], 16), int(key[3:5], 16), int(key[5:], 16)): class_id
        for key, class_id in named.items()
        if isinstance(key, str)
    }
    return LabelMap(numbers, colours, others)
