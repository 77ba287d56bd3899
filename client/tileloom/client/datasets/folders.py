"""Classes that are named by folders."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from tileloom.client.datasets.files import File, as_text, fold, natural_order
from tileloom.client.datasets.labels import LabelIndex, Truth
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing

_SPLIT = re.compile(
    r"(\w+[ _-])?(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval|holdout)([ _-]?(set|data|images|\d+))?"
)


def _folders(files: Sequence[File]) -> list[tuple[str, ...]]:
    """Where all of the files lie in one folder, that folder is their class."""
    if any(file.folders for file in files):
        return [file.folders for file in files]
    return [(as_text(file.path.absolute().parent.name),) for file in files]


def _levels(folders: Collection[tuple[str, ...]]) -> list[list[str]]:
    """The folder names at each depth."""
    depths = range(max(map(len, folders)))
    return [sorted({path[depth] for path in folders if path[depth:]}, key=natural_order) for depth in depths]


def _are_splits(names: Sequence[str]) -> bool:
    """One class may well be called "train", but not half of them."""
    return 2 * sum(bool(_SPLIT.fullmatch(fold(name))) for name in names) >= len(names) + (len(names) == 2)


def _is_in_doubt(folders: Collection[tuple[str, ...]]) -> bool:
    """Whether the top folders may be splits or sites, with the classes below them."""
    levels, parents = _levels(folders), defaultdict(set)
    for path in folders:
        for depth, name in enumerate(path[1:], 1):
            parents[depth, name].add(path[0])
    repeated = any(len(tops) > 1 and len(levels[depth]) > 1 for (depth, _), tops in parents.items())
    holds_classes = any(
        _SPLIT.fullmatch(fold(name)) and len({p for p in folders if p[0] == name}) > 1 for name in levels[0]
    )
    return repeated or holds_classes or _are_splits(levels[0]) or (len(levels[0]) == 1 < len(levels[-1]))


def _class_depth(folders: Collection[tuple[str, ...]], labels: Sequence[str], ignore: Collection[str]) -> int:
    levels, index = _levels(folders), LabelIndex(labels)
    for depth, names in enumerate(levels if labels else ()):
        if all(name in ignore or index.find(name) is not None for name in names):
            return depth
    if not _is_in_doubt(folders):
        return 0
    choices = [
        f"--labels {','.join(names)}" if len(names) <= 12 else listing(names, 4) for names in levels if names[1:]
    ]
    raise InvalidSettings(
        f"the folders {listing(levels[0], 4)} may be parts of the data set, and not its classes; give a table with "
        f"--truth, or name the class folders with --labels{': ' * bool(choices)}{'; or '.join(choices)}"
    )


def _siblings(file: File, depth: int) -> tuple[str, ...]:
    """All of the class folders, even the empty ones."""
    parents = Path(file.path).absolute().parents
    home = parents[min(max(len(file.folders) - depth, 1), len(parents) - 1)]
    try:
        return tuple(path.name for path in home.iterdir() if path.name.isdecimal())
    except OSError:  # The paths of a table of scores may be another machine's.
        return ()


def truth_from_folders(files: Sequence[File], labels: Sequence[str] = (), ignore: Collection[str] = ()) -> Truth:
    """The classes are the top sub-folders, or those at the depth where the folders are named for the labels."""
    folders = _folders(files)
    depth = _class_depth(set(folders), labels, ignore)
    stray = InvalidInput("it lies beside the class folders, not in one")
    deepest = max(files, key=lambda file: len(file.folders))
    classes = [path[depth : depth + 1] or stray for path in folders]
    return Truth(classes, from_folders=True, other_names=_siblings(deepest, depth))


def folder_names(files: Sequence[File]) -> list[str]:
    """Each file's class folder, or all of its folders where it is not clear which is the class."""
    folders = _folders(files)
    depth = None if _is_in_doubt(set(folders)) else 1
    return ["/".join(path[:depth]) for path in folders]
