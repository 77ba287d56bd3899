"""Results go to standard output; progress and errors to standard error. Users' text stays text."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path
from typing import Any


def printable(text: str) -> str:
    """With control characters spelt out, so that a file's name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


@contextmanager
def progress(doing: str, total: int) -> Iterator[Callable[[], None]]:
    """A bar, where standard error is a terminal. Gives the function that counts one item."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.SpinnerColumn(),
        doing,
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(
        *columns,
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        speed_estimate_period=600,
    ) as bar:
        task = bar.add_task(doing, total=total)
        yield lambda: bar.advance(task)


@contextmanager
def window_progress(name: str) -> Iterator[Callable[[int, int], None]]:
    """A bar in a terminal, and else a line for each tenth. Gives a function of the windows done and their total."""
    with ExitStack() as stack:
        advance, shown = None, 0

        def show(done: int, total: int) -> None:
            nonlocal advance, shown
            if advance is None and done > 1:
                say(f"Resuming {name} after {done - 1:,} windows")
            advance = advance or stack.enter_context(progress("Segmenting", total))
            if total > 1 and not sys.stderr.isatty() and 10 * done // total > 10 * shown // total:
                say(f"{name}: {done:,} of {total:,} windows")
            for _ in range(done - shown):
                advance()
            shown = done

        yield show


def say_notes(notes: Sequence[str]) -> None:
    for note in notes:
        say(f"note: {note}")


@contextmanager
def without_native_logs() -> Iterator[None]:
    """Drop what native libraries write to standard error, since no setting quiets TensorFlow's."""
    sys.stderr.flush()
    with os.fdopen(os.dup(2), "w", buffering=1) as real, Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            with redirect_stderr(real):
                yield
        finally:
            os.dup2(real.fileno(), 2)
