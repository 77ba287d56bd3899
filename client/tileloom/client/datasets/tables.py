"""Reading CSV tables as spreadsheets and people save them, and writing ones that are safe to open."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TextIO

from tileloom.client.datasets.files import IMAGES, fold
from tileloom.wire.errors import InvalidInput, listing

_FILE_COLUMNS = (
    "file",
    "filename",
    "path",
    "filepath",
    "image",
    "imagename",
    "imageid",
    "item",
    "name",
    "id",
)
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_TRUE, _FALSE = ("true", "yes", "y", "x"), ("false", "no", "n")


@dataclass(frozen=True)
class Row:
    line: int
    file: str
    cells: tuple[str, ...]
    """Those other than the file's."""


@dataclass(frozen=True)
class Table:
    path: Path
    columns: tuple[str, ...]
    """The names of the columns other than the file's; empty texts if there is no header."""
    rows: list[Row]

    def find_column(self, names: Sequence[str]) -> int | None:
        """The only column, or the only one with one of these names."""
        found = [index for index, column in enumerate(self.columns) if plain_name(column) in names]
        return 0 if len(self.columns) == 1 else found[0] if len(found) == 1 else None

    def number(self, row: Row, column: int) -> float:
        try:
            return float(row.cells[column].replace(",", "."))
        except ValueError:
            raise self.complain(row, column, "a number") from None

    def flag(self, row: Row, column: int) -> bool:
        text = fold(row.cells[column])
        if text in _TRUE or re.fullmatch(r"1([.,]0*)?(e[+-]?0+)?", text):
            return True
        if text in _FALSE or re.fullmatch(r"0([.,]0*)?(e[+-]?0+)?", text):
            return False
        raise self.complain(row, column, "0 or 1")

    def complain(self, row: Row, column: int, expected: str) -> InvalidInput:
        place = f"{self.path}, line {row.line}, column {self.columns[column] or column + 2}"
        return InvalidInput(f"{place}: expected {expected}, and found {row.cells[column]!r}")


def plain_name(column: str) -> str:
    return re.sub(r"[\s_-]", "", fold(column))


def _split(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Each row that is not blank, with its line number."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [_unescape(cell.strip()) for cell in row]) for row in reader)
    return [(line, cells) for line, cells in rows if any(cells)]


def _choose_delimiter(text: str) -> str:
    """The one that gives the most rows of one width. On a tie the comma loses, as it may be a decimal mark."""
    start = "\n".join(text.split("\n", 200)[:200])

    def regular_rows(delimiter: str) -> int:
        widths = Counter(len(cells) for _, cells in _split(start, delimiter) if len(cells) > 1)
        return max(widths.values(), default=0)

    return max("\t;,", key=regular_rows)


def _is_file_name(cell: str) -> bool:
    return PurePosixPath(cell).suffix.lower() in IMAGES


def _find_layout(rows: list[list[str]]) -> tuple[int | None, int, int]:
    """The header's row if there is one, the first row of data, and the file column."""
    for index, cells in enumerate(rows[:50]):
        files = [column for column, cell in enumerate(cells) if _is_file_name(cell)]
        if files and len(cells) > 1:
            above = [row for row in range(index) if sum(map(bool, rows[row])) > 1]
            return (above[-1] if above else None), index, files[0]
    # The names have no extensions, so only a header can say which column holds them.
    for index, cells in enumerate(rows[:50]):
        names = [plain_name(cell) for cell in cells]
        for name in _FILE_COLUMNS:
            if name in names and len(cells) > 1:
                return index, index + 1, names.index(name)
    raise ValueError(f"no column holds image file names, or is headed {listing(_FILE_COLUMNS[:5])}")


def read_table(path: Path) -> Table:
    try:
        text = path.read_text(encoding="utf-8-sig")
        lines = _split(text, _choose_delimiter(text))
        header_row, first, file_column = _find_layout([cells for _, cells in lines])
    except UnicodeDecodeError:
        raise InvalidInput(f'{path} is not UTF-8 text; in a spreadsheet, save it as "CSV UTF-8"') from None
    except (ValueError, csv.Error) as error:
        raise InvalidInput(f"{path}: {error}") from None
    header = [] if header_row is None else lines[header_row][1]
    body = [(line, cells) for line, cells in lines[first:] if cells != header]
    width = len(header or body[0][1])
    for line, cells in body:
        if any(cells[width:]):
            raise InvalidInput(f"{path}, line {line}: {len(cells)} cells, but the table has {width} columns")
        cells += [""] * (width - len(cells))
    # A column with no heading is a row number or a stray delimiter.
    kept = [
        column
        for column in range(width)
        if column != file_column and (header[column] if header else any(cells[column] for _, cells in body))
    ]
    if not kept:
        raise InvalidInput(f"{path} needs at least one column beside the file names")
    rows = [Row(line, cells[file_column], tuple(cells[column] for column in kept)) for line, cells in body]
    return Table(path, tuple(header[column] if header else "" for column in kept), rows)


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _escape(cell: Any) -> Any:
    cell = "; ".join(cell) if isinstance(cell, list) else cell
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_rows(stream: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_table` removes."""
    csv.writer(stream).writerows(map(_escape, row) for row in rows)


def open_table(path: Path) -> TextIO:
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
