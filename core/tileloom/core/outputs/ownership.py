"""Which files tileloom wrote. A hidden ledger in each folder lists those whose content does not prove it."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tileloom.core.outputs.locks import locked
from tileloom.core.outputs.signatures import is_recognised, is_score_table
from tileloom.wire.errors import InvalidSettings

LEDGER = ".tileloom"


class Record(NamedTuple):
    checksum: str
    run: str
    """What made the file, such as a model and its settings. Empty if files of several runs may lie together."""


def _checksum(path: Path) -> str:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            crc = zlib.crc32(block, crc)
        return f"{file.tell()}:{crc:08x}"


def _read_ledger(folder: Path) -> dict[str, Record]:
    ledger, records = folder / LEDGER, {}
    for line in ledger.read_bytes().splitlines() if ledger.is_file() else ():
        try:
            name, *fields = json.loads(line)
            records[name] = Record(*fields)
        except (ValueError, TypeError):  # A full disk cut the line short.
            continue
    return records


def record(paths: Iterable[Path], run: str) -> None:
    """Note files that have just been written. A later line about a name replaces the earlier ones."""
    for path in paths:
        ledger = path.with_name(LEDGER)
        # People correct score tables by hand, and only a checksum shows that.
        if run or ledger.exists() or not is_recognised(path) or is_score_table(path):
            with ledger.open("a", encoding="ascii") as stream:
                stream.write("\n" + json.dumps([path.name, _checksum(path), run]))


def tidy_ledger(folder: Path) -> None:
    """Keep one line for each file that is still there."""
    ledger = folder / LEDGER
    with locked(folder):
        if ledger.is_file():
            records = sorted(_read_ledger(folder).items())
            lines = [json.dumps([name, *entry]) for name, entry in records if (folder / name).exists()]
            with ledger.open("r+", encoding="ascii") as stream:  # In place, as a full disk still allows that.
                stream.write("\n".join(lines))
                stream.truncate()


def recorded_runs(paths: Iterable[Path]) -> dict[Path, str]:
    """The run of each file that tileloom wrote and nobody has changed since; empty text where none was recorded."""
    ledgers: dict[Path, dict[str, Record]] = {}
    runs = {}
    for path in paths:
        if path.is_file():
            if path.parent not in ledgers:
                ledgers[path.parent] = _read_ledger(path.parent)
            entry = ledgers[path.parent].get(path.name)
            if entry.checksum == _checksum(path) if entry else is_recognised(path):
                runs[path] = entry.run if entry else ""
    return runs


def is_own(path: Path) -> bool:
    return bool(recorded_runs([path]))


def check_replaceable(paths: Iterable[Path], force: bool = False) -> None:
    """Refuse to write where a file stands that tileloom did not write, or that was edited since."""
    filled = []
    for path in paths:
        if path.is_dir():
            raise InvalidSettings(f"{path} is a folder, and a file is to be written there")
        if not force and path.is_file() and path.stat().st_size and not is_device(path):
            filled.append(path)
    own = recorded_runs(filled)
    foreign = [path for path in filled if path not in own]
    if foreign:
        others = f" (and {len(foreign) - 1:,} more)" if len(foreign) > 1 else ""
        raise InvalidSettings(
            f"{foreign[0]}{others} is not an output of tileloom, or was changed since; "
            "choose another --out, or overwrite it with --force"
        )


def is_device(path: Path) -> bool:
    """Such as /dev/stdout or a named pipe, which is written in place."""
    return path.parent in (Path("/dev"), Path("/dev/fd")) or (path.exists() and not path.is_file())
