"""JSON Lines and Parquet files as rows of text, like those of a CSV file."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tileloom.wire.errors import InvalidInput, InvalidSettings

Lines = list[tuple[int, list[str]]]
"""Each row's line number and cells."""


def _text(value: Any) -> str:
    if isinstance(value, list):  # Always with a separator, which marks the cell as a list of tags.
        return "".join(f"{_text(part)};" for part in value)
    return "" if value is None else str(value).strip()


def _cells(record: dict[str, Any]) -> dict[str, str]:
    """A mapping or a list of scores becomes one column for each class."""
    cells = {}
    for key, value in record.items():
        if isinstance(value, dict) and "path" in value:  # An image of Hugging Face's datasets.
            cells[key] = _text(value["path"])
        elif isinstance(value, dict):
            cells |= {str(name): _text(score) for name, score in value.items()}
        elif isinstance(value, list) and any(isinstance(part, float) for part in value):
            cells |= {str(index): _text(score) for index, score in enumerate(value)}
        else:
            cells[key] = _text(value)
    return cells


def _as_lines(records: Iterable[tuple[int, dict[str, Any]]]) -> Lines:
    rows = [(line, _cells(record)) for line, record in records]
    header = list(dict.fromkeys(key for _, cells in rows for key in cells))
    return [(0, header), *((line, [cells.get(key, "") for key in header]) for line, cells in rows)]


def read_json_lines(path: Path, text: str) -> Lines:
    """Also one JSON list of objects, as `classify --json` prints."""
    whole = text.lstrip().startswith("[")
    records = []
    for number, line in enumerate([text] if whole else text.split("\n"), 1):
        try:
            records += list(enumerate(json.loads(line), 1)) if whole else [(number, json.loads(line.strip() or "{}"))]
        except json.JSONDecodeError as error:
            raise InvalidInput(f"{path}, line {number + error.lineno - 1}: not JSON: {error.msg}") from None
    for number, record in records:
        if not isinstance(record, dict):
            raise InvalidInput(f'{path}, line {number}: expected an object, such as {{"file": ..., "label": ...}}')
    return _as_lines((number, record) for number, record in records if record)


def read_parquet(path: Path) -> Lines:
    try:
        import pyarrow
        import pyarrow.parquet
    except ModuleNotFoundError:
        raise InvalidSettings('Parquet needs tileloom\'s `tables` extra: pip install ".[tables]"') from None
    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(1024)
        return _as_lines(enumerate((record for batch in batches for record in batch.to_pylist()), 1))
    except pyarrow.ArrowException as error:
        raise InvalidInput(f"cannot read {path} as Parquet: {error}") from None
