"""Pushing many items through unary calls, a few calls at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import typer

from tileloom.client.cli.command import FAILED
from tileloom.client.cli.terminal import progress, say
from tileloom.wire.errors import InvalidInput, LimitExceeded, ModelFailure, TileloomError, Unavailable

if TYPE_CHECKING:
    from tileloom.client.journal import Journal

T = TypeVar("T")
R = TypeVar("R")

_CALLS = 4
_CALL_ITEMS = 64
_CALL_BYTES = 2**22


def chunk_files(sources: Sequence[T], most: int = _CALL_ITEMS) -> Iterator[list[T]]:
    """Runs of files that make a request of a modest size."""
    chunk: list[T] = []
    size = 0
    for source in sources:
        chunk.append(source)
        size += source.stat().st_size if isinstance(source, Path) and source.exists() else _CALL_BYTES
        if len(chunk) >= most or size >= _CALL_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def check_version(version: str, results: Iterable[object]) -> None:
    """One output must not mix two models, as it would if a server's were swapped during the run."""
    if any(getattr(result, "version", version) != version for result in results):
        raise Unavailable(f"the model changed from version {version} during the run; run it again")


@dataclass(frozen=True)
class Resume(Generic[T, R]):
    """How a run's results go into its journal, and come back."""

    journal: "Journal | None"
    key: Callable[[T], bytes]
    dump: Callable[[R], bytes]
    load: Callable[[bytes], R]

    def recall(self, chunk: list[T]) -> list[R] | None:
        found = []
        for item in chunk:
            stored = self.journal.get(self.key(item)) if self.journal else None
            if stored is None:
                return None
            found.append(self.load(stored))
        return found


class Run:
    """Counts the items that fail, and names each on standard error."""

    def __init__(self, doing: str, total: int, name: Callable[[Any], str] = str) -> None:
        self._doing, self._total, self._name = doing, total, name
        self.failed: list[dict[str, str]] = []

    def results(
        self,
        call: Callable[[list[T]], Sequence[R | TileloomError]],
        chunks: Iterator[list[T]],
        resume: Resume[T, R] | None = None,
    ) -> Iterator[tuple[T, R]]:
        """The items that succeed, in order. Only a few chunks' results are held at any time."""
        if resume and resume.journal and resume.journal.resumed:
            say(f"Resuming after {resume.journal.resumed:,} images")
            resume.journal.resumed = 0
        pool = ThreadPoolExecutor(_CALLS)
        running: deque[tuple[list[T], Future[Sequence[R | TileloomError]] | list[R]]] = deque()
        try:
            with progress(self._doing, self._total) as advance:
                while (chunk := next(chunks, None)) or running:
                    if chunk:
                        known = resume.recall(chunk) if resume else None
                        running.append((chunk, pool.submit(call, chunk) if known is None else known))
                    if not chunk or len(running) > _CALLS:
                        for item, outcome in self._collect(*running.popleft(), resume):
                            advance()
                            if isinstance(outcome, TileloomError):
                                self._fail(self._name(item), outcome)
                            else:
                                yield item, outcome
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def one_by_one(
        self, call: Callable[[list[T]], Sequence[R]], items: Iterable[T], resume: Resume[T, R]
    ) -> Iterator[tuple[T, R]]:
        """In this thread, for items that each keep the server busy and show their own progress."""
        for item in items:
            work: Future[Sequence[R | TileloomError]] = Future()
            if (known := resume.recall([item])) is None:
                try:
                    work.set_result(call([item]))
                except TileloomError as error:
                    work.set_exception(error)
            ((_, outcome),) = self._collect([item], known or work, resume)
            if isinstance(outcome, TileloomError):
                self._fail(self._name(item), outcome)
            else:
                yield item, outcome

    def _collect(
        self, chunk: list[T], work: Future[Sequence[R | TileloomError]] | list[R], resume: Resume[T, R] | None
    ) -> list[tuple[T, R | TileloomError]]:
        if isinstance(work, list):
            return list(zip(chunk, work, strict=True))
        try:
            pairs = list(zip(chunk, work.result(), strict=True))
        except (InvalidInput, LimitExceeded, ModelFailure) as error:  # Any other would strike every item.
            return [(item, error) for item in chunk]
        for item, outcome in pairs:
            if resume and resume.journal and not isinstance(outcome, TileloomError):
                resume.journal.put(resume.key(item), resume.dump(outcome))
        return pairs

    def _fail(self, item: str, error: TileloomError) -> None:
        self.failed.append({"item": item, "error": str(error)})
        say_failure(self.failed[-1])

    def exit(self) -> None:
        if self.failed:
            say(f"{len(self.failed)} of {self._total} failed")
            raise typer.Exit(FAILED)


def say_failure(row: dict[str, str]) -> None:
    say(f"failed: {row['item']}: {row['error']}".replace("\n", "\\n"))
