"""How much one request, and all requests together, may ask for."""

import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path

from tileloom.wire.errors import InvalidSettings, LimitExceeded


def _half_of_memory() -> int:
    """Of the container's, where that is less than the machine's."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            total = min(total, int(Path("/sys/fs/cgroup", name).read_text()))
    return total // 2


_HALF_OF_MEMORY = _half_of_memory()


def count_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """How many threads may compute at once: TILELOOM_THREADS, else the cores, within the container's CPU quota."""
    if text := os.environ.get("TILELOOM_THREADS"):
        return _whole_number("TILELOOM_THREADS", text)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # With no quota, the first is "max" or -1.
            quota, period = (int(word) for name in names for word in (cgroup / name).read_text().split())
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def set_threads(count: int) -> None:
    """For a server's own process and its workers. BLAS, OpenMP and OpenCV read these as they are imported."""
    for variable in ("TILELOOM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ[variable] = str(count)


def _whole_number(variable: str, text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise InvalidSettings(f"{variable} must be a whole number above 0; got {text!r}")
    return int(text)


def _size(variable: str, text: str) -> int:
    """Bytes, with a unit as Kubernetes spells it."""
    if not (match := re.fullmatch(r"0*([1-9][0-9]*) ?(?:([MGT])(i?)B?)?", text)):
        raise InvalidSettings(f"{variable} must be a number of bytes, such as 500M, 2G or 2Gi; got {text!r}")
    number, unit, binary = match.groups()
    factor: int = (1024 if binary else 1000) ** ("MGT".index(unit) + 2) if unit else 1
    return int(number) * factor


@dataclass(frozen=True)
class Limits:
    """Each limit NAME has the flag --max-NAME on `serve`, and the variable TILELOOM_MAX_NAME."""

    bytes: int = 2**30
    """The size of one request message."""
    pixels: int = 150_000_000
    """The pixels of one image, as sent and after each resize."""
    tiles: int = 4_000_000
    """The tiles of one image, over all of its views."""
    items: int = 4096
    """The images of one message."""
    values: int = 2**30
    """The floats held for one call: an image's probabilities, or an evaluation's scores or features."""
    folds: int = 1000
    """The fits of one cross-validation."""
    calls: int = 256
    """The calls in flight. A quarter of them may be Evaluate streams."""
    memory: int = _HALF_OF_MEMORY
    """The bytes that the calls in flight are estimated to need."""
    idle: int = 60
    """The seconds that a stream may keep the server waiting."""
    workers: int = 1
    """No limit, but how many processes share `memory` and `calls`, which are then each one's part."""

    @classmethod
    def from_environment(cls, **given: int | str | None) -> "Limits":
        """The limits given, else those in the environment, else the defaults."""
        chosen = {}
        for field in (field for field in fields(cls) if field.name != "workers"):
            variable = f"TILELOOM_MAX_{field.name.upper()}"
            text = str(given.get(field.name) or os.environ.get(variable) or field.default)
            read = _size if field.name in ("bytes", "memory") else _whole_number
            chosen[field.name] = read(f"--max-{field.name}" if given.get(field.name) else variable, text)
        return cls(**chosen)

    def check(self, name: str, amount: int, what: str) -> None:
        if amount > getattr(self, name):
            raise self.exceeded(name, f"{what} comes to {amount:,} {name}")

    def exceeded(self, name: str, cause: str) -> LimitExceeded:
        shared = f" for each of {self.workers} workers" if name == "memory" and self.workers > 1 else ""
        return LimitExceeded(
            f"{cause}, past the limit of {getattr(self, name):,}{shared}; raise it with "
            f"`tileloom serve --max-{name}` or TILELOOM_MAX_{name.upper()}"
        )
