"""Pushing many items through unary calls, a few calls at a time."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import typer

from tileloom.client.cli.command import FAILED
from tileloom.client.cli.terminal import progress, say
from tileloom.wire.errors import InvalidInput, LimitExceeded, ModelFailure, TileloomError

T = TypeVar("T")
R = TypeVar("R")

_CALLS = 4
_CALL_ITEMS = 64
_CALL_BYTES = 2**22


def chunk_files(paths: Sequence[Path], most: int = _CALL_ITEMS) -> Iterator[list[Path]]:
    """Runs of files that make a request of a modest size."""
    chunk: list[Path] = []
    size = 0
    for path in paths:
        chunk.append(path)
        size += path.stat().st_size if path.exists() else 0
        if len(chunk) >= most or size >= _CALL_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


class Run:
    """Counts the items that fail, and names each on standard error."""

    def __init__(self, doing: str, total: int, name: Callable[[Any], str] = str) -> None:
        self._doing, self._total, self._name = doing, total, name
        self.failed: list[dict[str, str]] = []

    def results(
        self, call: Callable[[list[T]], Sequence[R | TileloomError]], chunks: Iterator[list[T]]
    ) -> Iterator[tuple[T, R]]:
        """The items that succeed, in order. Only a few chunks' results are held at any time."""
        pool = ThreadPoolExecutor(_CALLS)
        running: deque[tuple[list[T], Future[Sequence[R | TileloomError]]]] = deque()
        try:
            with progress(self._doing, self._total) as advance:
                while (chunk := next(chunks, None)) or running:
                    if chunk:
                        running.append((chunk, pool.submit(call, chunk)))
                    if not chunk or len(running) > _CALLS:
                        for item, outcome in self._collect(*running.popleft()):
                            advance()
                            if isinstance(outcome, TileloomError):
                                self._fail(self._name(item), outcome)
                            else:
                                yield item, outcome
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _collect(
        self, chunk: list[T], future: Future[Sequence[R | TileloomError]]
    ) -> Iterator[tuple[T, R | TileloomError]]:
        try:
            outcomes = future.result()
        except (InvalidInput, LimitExceeded, ModelFailure) as error:  # Any other would strike every item.
            outcomes = [error] * len(chunk)
        return zip(chunk, outcomes, strict=True)

    def _fail(self, item: str, error: TileloomError) -> None:
        self.failed.append({"item": item, "error": str(error)})
        say_failure(self.failed[-1])

    def exit(self) -> None:
        if self.failed:
            say(f"{len(self.failed)} of {self._total} failed")
            raise typer.Exit(FAILED)


def say_failure(row: dict[str, str]) -> None:
    say(f"failed: {row['item']}: {row['error']}".replace("\n", "\\n"))
