"""One Evaluate stream: settings, then examples; results as they finish, then the report.

Each example becomes an item state, and the states are reduced to the report. The two stages only cut that path in
the middle: a counting stream sends its states to the caller, and a merging stream gets its states from the caller.
"""

import asyncio
import threading
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

from tileloom.core.limits import Limits
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.admission import Reservation, request_bytes
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.evaluate.classification import ClassificationEvaluation
from tileloom.server.tasks.evaluate.gallery import Gallery
from tileloom.server.tasks.evaluate.records import Counts, Evaluation, Example, ItemResult, ItemState, Outcome, Summary
from tileloom.server.tasks.evaluate.segmentation import SegmentationEvaluation
from tileloom.server.tasks.evaluate.settings import complete
from tileloom.server.tasks.evaluate.verification import VerificationEvaluation
from tileloom.wire.errors import DeadlineExceeded, InvalidInput, LimitExceeded, TileloomError, attempt
from tileloom.wire.settings import EvaluateSettings

Send = Callable[[list[ItemResult]], Awaitable[None]]

_MESSAGE_RESULTS = 1024
_MOST_SLICES = 500


def _begin(engine: Engine, model: Model | None, settings: EvaluateSettings, gallery: Gallery) -> Evaluation:
    if settings.cross_validation:
        # scikit-learn takes a second to import, which most servers never need to spend.
        from tileloom.server.tasks.evaluate.crossval import CrossValidationEvaluation

        return CrossValidationEvaluation(engine, model, settings, gallery)
    if settings.task == "embed":
        return VerificationEvaluation(engine, model, settings)
    if settings.task in ("classify", "multilabel"):
        return ClassificationEvaluation(engine, model, settings)
    return SegmentationEvaluation(engine, model, settings, gallery)


@asynccontextmanager
async def waiting_for_caller(limits: Limits) -> AsyncIterator[asyncio.Timeout]:
    try:
        async with asyncio.timeout(limits.idle) as timeout:
            yield timeout
    except TimeoutError:
        raise DeadlineExceeded(f"the stream kept the server waiting for {limits.idle} s; see --max-idle") from None


class _Stream:
    """Scores a bounded number of messages at once, so that a fast sender waits instead of filling memory."""

    def __init__(self, engine: Engine, model: Model | None, settings: EvaluateSettings, send: Send) -> None:
        self._engine, self._send = engine, send
        self._gallery = Gallery(settings.pictures, settings.labels)
        self._evaluation = evaluation = _begin(engine, model, settings, self._gallery)
        shared = repr((replace(settings, stage=None), model and model.precision)).encode()
        self._origin = f"{model.version if model else 'ready'}/{zlib.crc32(shared):08x}"
        self._make_states = self._from_counts if settings.stage == "merge" else evaluation.measure
        self._use_states = self._to_counts if settings.stage == "count" else evaluation.add
        self._quick_items = 0 if settings.stage == "count" else evaluation.quick_items
        self._room, self._sending = asyncio.Semaphore(evaluation.window), asyncio.Lock()
        self._slices: set[tuple[str, str]] = set()
        self._working = 0

    async def consume(self, messages: AsyncIterator[list[Example]]) -> None:
        try:
            async with waiting_for_caller(self._engine.limits) as idle, asyncio.TaskGroup() as tasks:
                async for examples in messages:
                    self._working += 1
                    idle.reschedule(None)  # A caller may wait for its results before it sends more.
                    await self._room.acquire()
                    examples, reservation = await self._admit(examples)
                    task = tasks.create_task(self._score(examples, reservation, idle))
                    task.add_done_callback(lambda _, held=reservation: held.close())  # type: ignore[misc]
                    del examples
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _admit(self, examples: list[Example]) -> tuple[list[Example], Reservation]:
        self._slices.update(entry for example in examples for entry in example.key.slices.items())
        if len(self._slices) > _MOST_SLICES:
            raise LimitExceeded(f"--by makes more than {_MOST_SLICES} slices; choose a column with fewer values")
        admission = self._engine.admission
        try:
            size = request_bytes(*(data for example in examples for data in example.payload()))
            return examples, await admission.admit(size, live=False)
        except LimitExceeded as error:
            refusal = LimitExceeded(str(error))
            return [replace(e.without_payload(), error=refusal) for e in examples], admission.open(live=False)

    async def _score(self, examples: list[Example], reservation: Reservation, idle: asyncio.Timeout) -> None:
        with reservation:
            resolved = list(map(self._evaluation.resolve, examples))
            ignored = [ItemResult(example, None) for example, own in zip(examples, resolved, strict=True) if not own]
            kept = list(filter(None, resolved))
            outcomes = await self._make_states(kept)
            await self._answer(
                ignored + await self._engine.compute(len(kept) > self._quick_items, self._use, kept, outcomes)
            )
        self._room.release()
        self._working -= 1
        if not self._working:
            idle.reschedule(asyncio.get_running_loop().time() + self._engine.limits.idle)

    def _use(self, examples: list[Example], outcomes: list[Outcome]) -> list[ItemResult]:
        failed = [ItemResult(e, o) for e, o in zip(examples, outcomes, strict=True) if isinstance(o, TileloomError)]
        states = [outcome for outcome in outcomes if isinstance(outcome, ItemState)]
        for state in states:
            self._gallery.offer(state)
        return failed + self._use_states(states, [result.example for result in failed])

    def _to_counts(self, states: list[ItemState], failed: list[Example]) -> list[ItemResult]:
        return [
            ItemResult(s.example, Counts(s.values, s.quality, s.draw() if s.draw else {}, self._origin), s.preview)
            for s in states
        ]

    async def _from_counts(self, examples: list[Example]) -> list[Outcome]:
        for origin in {example.counts.origin for example in examples if example.counts} - {self._origin}:
            raise InvalidInput(
                f"these counts come from another model or other settings ({origin[:40]}, "
                f"where this stream has {self._origin}), and cannot be merged"
            )
        return await self._engine.offload(lambda: [attempt(self._read_counts, example) for example in examples])

    def _read_counts(self, example: Example) -> ItemState:
        counts = example.counts
        if counts is None:
            raise example.error or InvalidInput("the example has no counts")
        draw = counts.panels.copy if counts.panels else None
        state = ItemState(example.without_payload(), counts.values, counts.quality, draw)
        self._evaluation.check(state)
        return state

    async def _answer(self, results: list[ItemResult]) -> None:
        async with self._sending:
            for start in range(0, len(results), _MESSAGE_RESULTS):
                await self._send(results[start : start + _MESSAGE_RESULTS])

    async def summarize(self, slow: bool) -> Summary:
        """Slow work, such as a fit, takes its turn on the background thread."""
        over = threading.Event()

        def check() -> None:
            if over.is_set():
                raise asyncio.CancelledError

        run = self._engine.run_in_background if slow else self._engine.offload
        try:
            results, late = await run(self._evaluation.report, check)
        finally:
            over.set()
        await self._answer(late)
        return Summary(results, await self._engine.offload(self._gallery.render))


async def evaluate(
    engine: Engine, model: Model | None, settings: EvaluateSettings, messages: AsyncIterator[list[Example]], send: Send
) -> Summary | None:
    """The report, or None for a stream that only counts."""
    started = time.perf_counter()
    settings = complete(settings, model)
    stream = await engine.offload(_Stream, engine, model, settings, send)
    await stream.consume(messages)
    if settings.stage == "count":
        return None
    summary = await stream.summarize(slow=bool(settings.cross_validation) or settings.task == "embed")
    described = {name: getattr(model, name) for name in ("name", "version", "device", "precision") if model}
    described |= {"preprocess": model.manifest.preprocess} if model else {}
    return replace(summary, results=replace(summary.results, model=described, seconds=time.perf_counter() - started))
