"""Pairing images with their masks: by name, never by order."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

from tileloom.client.datasets.files import File, fold
from tileloom.wire.errors import InvalidInput, listing

# Words that say what a file is for, and not which picture it belongs to.
_ROLES = re.compile(
    r"(?<![^\W\d_])(manual\d?|(1st|2nd)(?![^\W\d_])|(mask|label|image|img|annotation|segmentation|prediction)s?"
    r"|seg|gt|ground[ _-]?truth|truth|pred|prob|fov|roi|region|test|training|train)(?![^\W\d_])"
)
_MASK_HINT = re.compile(r"mask|label|annot|manual|truth|seg|gt|fov|roi|1st|2nd")


def _essence(name: str) -> tuple[str | int, ...]:
    """The words and numbers of a name, without those of its role."""
    parts = re.findall(r"\d+|[^\W\d_]+", _ROLES.sub(" ", name))
    return tuple(int(part) if part.isdecimal() else part for part in parts)


def _without_shared_words(stems: list[str]) -> list[str]:
    """Drop the words that all names start or end with, such as "_leftImg8bit". Numbers stay."""
    words = [re.split(r"[ _.-]+", stem) for stem in stems]
    for end, droppable in ((-1, lambda word: not word.isdecimal()), (0, str.isalpha)):
        while len(set(stems)) > 1 and min(map(len, words)) > 1 and len({name[end] for name in words}) == 1:
            if not droppable(words[0][end]):
                break
            for name in words:
                del name[end]
    return ["_".join(name) for name in words]


def _rules(images: Sequence[File], partners: Sequence[File]) -> Iterator[list[Sequence[Hashable]]]:
    """Keys for the images and for the partners, under each rule from the strictest to the loosest."""
    stems = [[fold(file.stem) for file in files] for files in (images, partners)]
    folders = [[fold("/".join(file.folders)) for file in files] for files in (images, partners)]
    yield [list(zip(*side, strict=True)) for side in zip(folders, stems, strict=True)]
    yield list(stems)
    yield [[stem.removesuffix("_0000") for stem in side] for side in stems]  # nnU-Net's first channel.
    yield [list(map(_without_role_suffix, side)) for side in stems]
    bare = list(map(_without_shared_words, stems))
    namings = [stems, [stems[0], bare[1]], [bare[0], stems[1]]]
    # Dropping words from both sides would also pair cat_1 with dog_1, so the partners must look like masks.
    if all(_MASK_HINT.search(stem) for stem in stems[1]):
        namings.append(bare)
    for naming in namings:
        essences = [list(map(_essence, side)) for side in naming]
        yield [list(zip(map(_essence, own), side, strict=True)) for own, side in zip(folders, essences, strict=True)]
        yield list(essences)


def _without_role_suffix(stem: str) -> str:
    return _ROLES.sub("", stem).strip(" _.-")


def pair(images: Sequence[File], partners: Sequence[File], what: str) -> list[Path | InvalidInput]:
    """Each image's partner, or why it has none. One rule serves the whole set: the one that pairs the most."""
    if len(images) == len(partners) == 1:
        numbers = [[part for part in _essence(f.stem) if isinstance(part, int)] for f in (*images, *partners)]
        if not all(numbers) or numbers[0][0] == numbers[1][0]:
            return [partners[0].path]
    best: list[Path | InvalidInput] = []
    best_score = (-1, -1)
    for image_keys, partner_keys in _rules(images, partners):
        candidates = defaultdict(list)
        for key, partner in zip(partner_keys, partners, strict=True):
            candidates[key].append(partner.path)
        claims = Counter(image_keys)
        paired = sum(claims[key] == len(candidates[key]) == 1 for key in image_keys)
        score = (paired, sum(bool(candidates[key]) for key in image_keys))
        if score > best_score:
            best, best_score = [_choose(candidates[key], claims[key], what) for key in image_keys], score
        if paired == len(images):
            break
    return best


def _choose(candidates: list[Path], claims: int, what: str) -> Path | InvalidInput:
    if not candidates:
        return InvalidInput(f"no {what} has a matching name")
    if len(candidates) > 1:
        return InvalidInput(f"its {what} could be any of {listing(candidates[:5])}")
    if claims > 1:
        return InvalidInput(f"the {what} {candidates[0]} matches {claims} images")
    return candidates[0]
