"""A table in the place of IMAGES: one row for each image, with its mask, region, label and group."""

from pathlib import Path

from tileloom.client.datasets.files import File, Listed, common_root, folders_below
from tileloom.client.datasets.rows import path_parts
from tileloom.client.datasets.tables import Row, Table
from tileloom.wire.errors import InvalidInput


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
    return [File(path, folders_below(root, path.parent), describe(row)) for path, row in rows.items()]
