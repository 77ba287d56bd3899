"""A table in the place of IMAGES: one row for each image, with its mask, region, label and group."""

import re
from pathlib import Path

from tileloom.client.datasets.files import File, Listed, common_root, folders_below
from tileloom.client.datasets.rows import path_parts
from tileloom.client.datasets.tables import Row, Table, plain_name
from tileloom.wire.errors import InvalidInput

_CHANNEL = re.compile(r"image(\d{1,4})")


def _base_folder(table: Table) -> Path:
    """Paths start at the table's folder, unless only the working folder has the files."""
    sample = [row.file.replace("\\", "/") for row in table.rows[:50] if row.file]
    return max(table.path.parent, Path(), key=lambda base: any((base / name).exists() for name in sample))


def listed_files(table: Table) -> list[File]:
    if not table.rows:
        raise InvalidInput(f"{table.path} has a header, but no rows")
    base = _base_folder(table)
    columns = {name: column for name in ("mask", "region", "group") for column in table.named((name, f"{name}path"))}

    def locate(cell: str) -> Path:
        return base / Path(cell.replace("\\", "/")).expanduser()

    def describe(row: Row) -> Listed:
        cells = {name: row.cells[column] for name, column in columns.items()}
        empty = [name for name, cell in cells.items() if not cell]
        error = f"{table.path}, line {row.line}: the row has no {empty[0]}" if empty else None
        mask, region = (locate(cells[name]) if cells.get(name) else None for name in ("mask", "region"))
        named = dict(zip(table.columns, row.cells, strict=True))
        return Listed("/".join(path_parts(row.file)), mask, region, cells.get("group"), named, error)

    numbered = {int(m[1]): c for c, name in enumerate(table.columns) if (m := _CHANNEL.fullmatch(plain_name(name)))}
    channels = [numbered[number] for number in sorted(numbered)]

    def as_file(path: Path, row: Row) -> File:
        parts = (path, *(locate(row.cells[column]) for column in channels)) if channels else None
        case = path.name if path.is_dir() else None
        return File(path, folders_below(root, path.parent), describe(row), parts, case)

    rows: dict[Path, Row] = {}
    for row in table.rows:
        if not row.file:
            raise InvalidInput(f"{table.path}, line {row.line}: the row names no image")
        earlier = rows.setdefault(locate(row.file), row)
        if earlier.cells != row.cells:
            raise InvalidInput(
                f"{table.path}: lines {earlier.line} and {row.line} contradict each other about {row.file}"
            )
    root = common_root({path.parent for path in rows})
    return [as_file(path, row) for path, row in rows.items()]
