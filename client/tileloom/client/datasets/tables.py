"""Reading tables as spreadsheets and people save them, and writing CSV files that are safe to open."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from tileloom.client.datasets.files import (
    ARRAYS,
    IMAGES,
    TABLES,
    Specs,
    as_text,
    fold,
    natural_order,
    require_files,
    search,
    split_name,
)
from tileloom.client.datasets.records import Lines, read_json_lines, read_parquet
from tileloom.wire.errors import InvalidInput

_FILE_COLUMNS = (
    *(
        "file",
        "filename",
        "path",
        "filepath",
        "image",
        "imagename",
        "imagepath",
        "imageid",
        "imageidclassid",
        "imagelabel",
        "img",
    ),
    *("image0", "image1", "item", "name", "case", "idcode", "id"),
)
_OTHER_FILES = ("mask", "region", "truth", "label")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_FLAGS = dict.fromkeys(("1", "true", "yes", "y", "x"), True) | dict.fromkeys(("0", "false", "no", "n"), False)
_FLOAT_FLAG = re.compile(r"([01])([.,]0*)?(e[+-]?0+)?")
_LAYOUT_LINES = 50
_SAMPLE_CHARACTERS = 2**20


@dataclass(frozen=True)
class Row:
    line: int
    file: str
    cells: tuple[str, ...]
    """Those other than the file's."""


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    columns: tuple[str, ...]
    """The names of the columns other than the file's; empty texts if there is no header."""
    rows: list[Row]
    file_heading: str = ""

    def named(self, names: Collection[str]) -> list[int]:
        return [index for index, column in enumerate(self.columns) if plain_name(column) in names]

    def find_column(self, names: Collection[str]) -> int | None:
        """The only column, or the only one with one of these names."""
        found = self.named(names)
        return 0 if len(self.columns) == 1 else found[0] if len(found) == 1 else None

    def number(self, row: Row, column: int) -> float:
        value = as_float(row.cells[column])
        if value is None:
            raise self.complain(row, column, "a number")
        return value

    def flag(self, row: Row, column: int) -> bool:
        value = as_flag(row.cells[column])
        if value is None:
            raise self.complain(row, column, "0 or 1")
        return value

    def complain(self, row: Row, column: int, expected: str) -> InvalidInput:
        place = f"{self.path}, line {row.line}, column {self.columns[column] or column + 2}"
        return InvalidInput(f"{place}: expected {expected}, and found {row.cells[column][:60]!r}")


def as_float(cell: str) -> float | None:
    try:
        text = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None


def as_flag(cell: str) -> bool | None:
    if (value := _FLAGS.get(cell.lower())) is None and (match := _FLOAT_FLAG.fullmatch(cell.lower())):
        return match[1] == "1"
    return value


def plain_name(column: str) -> str:
    return re.sub(r"[\s_-]", "", fold(column))


def _split(text: str, delimiter: str, most: int | None = None) -> Lines:
    """Each row that is not blank, with its line number."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, list(map(str.strip, row))) for row in reader)
    lines = list(islice((row for row in rows if any(row[1])), most))
    return [(line, list(map(_unescape, cells))) for line, cells in lines] if "'" in text else lines


def _choose_delimiter(text: str) -> str:
    """The one that gives the most rows of one width. On a tie the comma loses, as it may be a decimal mark."""
    lines = text.split("\n", 200)[:200]
    start = "\n".join(lines[: max(8, _SAMPLE_CHARACTERS // (max(map(len, lines)) + 1))])

    def regular_rows(delimiter: str) -> int:
        widths = Counter(len(cells) for _, cells in _split(start, delimiter) if len(cells) > 1)
        return max(widths.values(), default=0)

    return max("\t;,", key=regular_rows)


def _is_file_name(cell: str) -> bool:
    extension = split_name(cell)[1]
    return extension in IMAGES or extension in ARRAYS


def _headed_file_column(header: list[str]) -> int | None:
    names = [plain_name(cell) for cell in header]
    return next((names.index(name) for name in _FILE_COLUMNS if name in names), None)


def _channel_order(header: list[str], column: int) -> list[str | int]:
    """Of several columns of files the first counts, unless they are headed image_0, image_1 and so on."""
    name = plain_name("".join(header[column : column + 1]))
    return natural_order(name if re.fullmatch(r"image\d*", name) else "~")


def _find_layout(rows: list[list[str]]) -> tuple[int | None, int, int]:
    """The header's row if there is one, the first row of data, and the file column."""
    least = min(2, max((sum(map(bool, cells)) for cells in rows), default=2))
    for index, cells in enumerate(rows):
        files = [column for column, cell in enumerate(cells) if _is_file_name(cell)]
        if files and len(cells) >= least:
            above = [row for row in range(index) if sum(map(bool, rows[row])) >= least]
            # Rows above the first file name may be data too, such as folders of DICOM files.
            headed = [row for row in above if _headed_file_column(rows[row]) is not None]
            if not above:
                return None, index, files[0]
            header = (headed or above)[-1]
            partners = {column for column, name in enumerate(rows[header]) if plain_name(name) in _OTHER_FILES}
            if files := [column for column in files if column not in partners]:
                column = min(files, key=lambda column: _channel_order(rows[header], column))
                return header, header + 1 if headed and header != above[-1] else index, column
            break
    # The names have no extensions, so only a header can say which column holds them.
    for index, cells in enumerate(rows):
        if (named := _headed_file_column(cells)) is not None and len(cells) >= least:
            return index, index + 1, named
    raise ValueError('no column holds image file names; if the names have no extensions, head their column "file"')


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput(f'{path} is not UTF-8 text; in a spreadsheet, save it as "CSV UTF-8"') from None


def _read_lines(path: Path, most: int | None) -> Lines:
    if path.suffix.lower() == ".parquet":
        return read_parquet(path)
    text = read_text(path)
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return read_json_lines(path, text)
    csv.field_size_limit(2**31 - 1)  # A run-length mask is one cell.
    return _split(text, _choose_delimiter(text), most)


def _with_row_names(lines: Lines, headings: Collection[str]) -> Lines:
    """A table that has one of these headings, and names no files, gets a column that names its rows."""
    header = lines[0][1] if lines else []
    has_files = (
        any(_is_file_name(cell) for _, cells in lines[:_LAYOUT_LINES] for cell in cells)
        or _headed_file_column(header) is not None
    )
    if has_files or not any(plain_name(name) in headings for name in header):
        return lines
    return [(lines[0][0], ["item", *header]), *((line, [f"line {line}", *cells]) for line, cells in lines[1:])]


def read_table(path: Path, self_contained: Collection[str] = (), for_headings: bool = False) -> Table:
    """A table with one of the `self_contained` headings needs no column of files. `for_headings` may skip rows."""
    try:
        lines = _with_row_names(_read_lines(path, _LAYOUT_LINES if for_headings else None), self_contained)
        header_row, first, file_column = _find_layout([cells for _, cells in lines[:_LAYOUT_LINES]])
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
    rows = [Row(line, cells[file_column], tuple(map(cells.__getitem__, kept))) for line, cells in body]
    headings = header or [""] * width
    return Table(path, tuple(headings[column] for column in kept), rows, headings[file_column])


def read_tables(specs: Specs, self_contained: Collection[str] = ()) -> list[Table]:
    """Tables that say something about each of their files."""
    tables = [read_table(path, self_contained) for path in require_files(search(specs, TABLES), specs, "tables").paths]
    for table in tables:
        if not table.columns:
            raise InvalidInput(f"{table.path} needs at least one column beside the file names")
    if not any(table.rows for table in tables):
        raise InvalidInput(f"{tables[0].path} has a header, but no rows")
    return tables


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _escape(cell: Any) -> Any:
    cell = "; ".join(cell) if isinstance(cell, list) else cell
    return "'" * bool(_FORMULA.match(cell)) + as_text(cell) if isinstance(cell, str) else cell


def write_rows(stream: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_table` removes."""
    csv.writer(stream).writerows(map(_escape, row) for row in rows)


def write_scores(stream: TextIO, file: str, cells: str) -> None:
    """A row whose numbers are already text, each after a comma."""
    line = io.StringIO()
    write_rows(line, [[file]])
    stream.write(line.getvalue().removesuffix("\r\n") + cells + "\r\n")


def open_table(path: Path) -> TextIO:
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
