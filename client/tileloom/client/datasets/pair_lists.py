"""Lists of pairs for verification: a table of two files and whether they match, or LFW's pairs.txt."""

import re
from pathlib import Path

from tileloom.client.datasets.examples import DataSet
from tileloom.client.datasets.files import Specs
from tileloom.client.datasets.inputs import find_images
from tileloom.client.datasets.rows import Entry, RowIndex, path_parts
from tileloom.client.datasets.tables import as_flag, read_table, read_text
from tileloom.client.example import Example
from tileloom.wire.errors import InvalidInput

_LFW_LINE = re.compile(r"(\S+)\s+(\d+)\s+(?:(\S+)\s+)?(\d+)")
_SAME_COLUMNS = ("same", "issame", "match", "label", "target", "truth")


def _read_lfw(path: Path) -> list[tuple[str, str, bool]] | None:
    """After a line of counts, "NAME 1 4" is a matching pair and "NAME 1 OTHER 4" is not."""
    counts, *lines = [line.strip() for line in read_text(path).splitlines() if line.strip()] or [""]
    matches = [match for line in lines if (match := _LFW_LINE.fullmatch(line))]
    if not re.fullmatch(r"\d+(\s+\d+)?", counts) or len(matches) < len(lines):
        return None
    return [(f"{m[1]}_{int(m[2]):04}", f"{m[3] or m[1]}_{int(m[4]):04}", not m[3]) for m in matches]


def _read_pairs(path: Path) -> list[tuple[str, str, bool]]:
    if path.suffix.lower() == ".txt" and (pairs := _read_lfw(path)):
        return pairs
    table = read_table(path)
    flags = [c for c in range(len(table.columns)) if all(as_flag(row.cells[c]) is not None for row in table.rows)]
    same = table.named(_SAME_COLUMNS) or flags
    others = [
        c for c in range(len(table.columns)) if c not in same and not all(r.cells[c].isdecimal() for r in table.rows)
    ]
    if len(same) != 1 or len(others) != 1:
        raise InvalidInput(f'{path} needs rows with two files, and a column "same" of 0 and 1')
    return [(row.file, row.cells[others[0]], table.flag(row, same[0])) for row in table.rows]


def paired_set(images: Specs, path: Path) -> tuple[DataSet, list[tuple[int, int, bool]]]:
    """The images that the pairs name, and the pairs as positions among those."""
    pairs = [("/".join(path_parts(a)), "/".join(path_parts(b)), same) for a, b, same in _read_pairs(path)]
    places = {name: place for place, name in enumerate(dict.fromkeys(name for pair in pairs for name in pair[:2]))}
    found = find_images(images)
    matched, _ = RowIndex(Entry(name, name, path, str(path)) for name in places).match(found.paths)
    files = {name: file.source for name, file in zip(matched, found.files, strict=True) if isinstance(name, str)}
    error = f"{path} names it, but no image, or more than one, has that name"
    examples = [Example(files[name]) if name in files else Example(name=name, error=error) for name in places]
    return DataSet(examples, found.notes), [(places[first], places[second], same) for first, second, same in pairs]
