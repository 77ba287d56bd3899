"""One Evaluate stream: settings, then examples; results as they finish, then the report."""

import asyncio
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

from tileloom.core.limits import Limits
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.evaluate.classification import ClassificationEvaluation
from tileloom.server.tasks.evaluate.records import Counts, Evaluation, Example, ItemResult, Summary
from tileloom.server.tasks.evaluate.segmentation import SegmentationEvaluation
from tileloom.server.tasks.evaluate.verification import VerificationEvaluation
from tileloom.wire.errors import DeadlineExceeded, InvalidInput, InvalidSettings, listing
from tileloom.wire.settings import EvaluateSettings, FeatureSettings, Stage, Tiling

Send = Callable[[list[ItemResult]], Awaitable[None]]

_MESSAGE_RESULTS = 1024


def _complete(settings: EvaluateSettings, model: Model | None) -> EvaluateSettings:
    """The settings, with the task and labels that the model gives them."""
    if model and not settings.cross_validation:
        model.require(settings.task or model.manifest.task)
        labels = model.manifest.class_names
        if labels and settings.labels and len(settings.labels) != len(labels):
            raise InvalidSettings(f"{len(settings.labels)} labels were given, but {model.name} has {len(labels)}")
        own = model.manifest.labels
        if any(label in own and label != own[index] for index, label in enumerate(settings.labels)):
            raise InvalidSettings(
                f"{model.name} has these labels in another order ({listing(own)}); "
                "leave out --labels, or correct its model.toml"
            )
        settings = replace(settings, task=model.manifest.task, labels=settings.labels or labels)
    if settings.cross_validation and settings.task not in ("classify", "multilabel"):
        raise InvalidSettings("cross-validation needs the task classify or multilabel")
    if not settings.task or len(settings.labels) < {"embed": 0, "multilabel": 1}.get(settings.task, 2):
        raise InvalidSettings("this needs a task, and a label for each of at least two classes")
    if settings.tiling != Tiling() and not (model and settings.task == "segment"):
        raise InvalidSettings("tiling applies only where a segmentation model is run")
    if settings.features != FeatureSettings() and not (
        model and (settings.cross_validation or settings.task == "embed")
    ):
        raise InvalidSettings("a layer and its pooling apply only to an embed model, or to cross-validation")
    if settings.task == "embed" and settings.threshold is not None:
        raise InvalidSettings("verification is reported for every threshold, so it takes none")
    return settings


def _begin(engine: Engine, model: Model | None, settings: EvaluateSettings) -> Evaluation:
    if settings.cross_validation:
        # scikit-learn takes a second to import, which most servers never need to spend.
        from tileloom.server.tasks.evaluate.crossval import CrossValidationEvaluation

        return CrossValidationEvaluation(engine, model, settings)
    if settings.task == "embed":
        return VerificationEvaluation(engine, model, settings)
    if settings.task == "segment":
        return SegmentationEvaluation(engine, model, settings)
    return ClassificationEvaluation(engine, model, settings)


@asynccontextmanager
async def waiting_for_caller(limits: Limits) -> AsyncIterator[asyncio.Timeout]:
    try:
        async with asyncio.timeout(limits.idle) as timeout:
            yield timeout
    except TimeoutError:
        raise DeadlineExceeded(f"the stream kept the server waiting for {limits.idle} s; see --max-idle") from None


class _Stream:
    """Scores a bounded number of messages at once, so that a fast sender waits instead of filling memory."""

    def __init__(self, engine: Engine, evaluation: Evaluation, stage: Stage | None, origin: str, send: Send) -> None:
        self._engine, self._evaluation, self._stage, self._origin, self._send = engine, evaluation, stage, origin, send
        self._room, self._sending = asyncio.Semaphore(evaluation.window), asyncio.Lock()
        self._working = 0
        self.count = 0

    async def consume(self, messages: AsyncIterator[list[Example]]) -> None:
        try:
            async with waiting_for_caller(self._engine.limits) as idle, asyncio.TaskGroup() as tasks:
                async for examples in messages:
                    self._working += 1
                    idle.reschedule(None)  # A caller may wait for its results before it sends more.
                    await self._room.acquire()
                    tasks.create_task(self._score(examples, idle))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _score(self, examples: list[Example], idle: asyncio.Timeout) -> None:
        if self._stage == "merge":
            examples = list(map(self._unpack, examples))
        await self.answer(await self._evaluation.score(examples))
        self._room.release()
        self._working -= 1
        if not self._working:
            idle.reschedule(asyncio.get_running_loop().time() + self._engine.limits.idle)

    def _unpack(self, example: Example) -> Example:
        if not example.counts:
            return example
        if example.counts.origin != self._origin:
            raise InvalidInput(
                f"these counts come from another model or other settings ({example.counts.origin[:40]}, "
                f"where this stream has {self._origin}), and cannot be merged"
            )
        return replace(example, prediction=example.counts.arrays[0], image=example.counts.panels.get("image"))

    async def answer(self, results: list[ItemResult]) -> None:
        self.count += sum(isinstance(result.outcome, dict) for result in results)
        for place, result in enumerate(results):
            if isinstance(result.outcome, Counts):
                results[place] = replace(result, outcome=replace(result.outcome, origin=self._origin))
        async with self._sending:
            for start in range(0, len(results), _MESSAGE_RESULTS):
                await self._send(results[start : start + _MESSAGE_RESULTS])


async def evaluate(
    engine: Engine, model: Model | None, settings: EvaluateSettings, messages: AsyncIterator[list[Example]], send: Send
) -> Summary | None:
    """The report, or None for a stream that only counts."""
    started = time.perf_counter()
    settings = _complete(settings, model)
    evaluation = await engine.offload(_begin, engine, model, settings)
    shared = repr((replace(settings, stage=None), model and model.precision)).encode()
    origin = f"{model.version if model else 'ready'}/{zlib.crc32(shared):08x}"
    stream = _Stream(engine, evaluation, settings.stage, origin, send)
    await stream.consume(messages)
    if settings.stage == "count":
        return None
    summary = await evaluation.summarize()
    await stream.answer(summary.results)
    report = {
        "task": settings.task,
        "count": stream.count,
        "labels": settings.labels,
        "notes": [],
        **summary.figures,
    }
    report["settings"] |= {"ignore": settings.ignore, "seed": settings.seed}
    report["model"] = {} if not model else {
        "name": model.name,
        "version": model.version,
        "device": model.device,
        "precision": model.precision,
        "preprocess": model.manifest.preprocess,
    }  # fmt: skip
    report["seconds"] = time.perf_counter() - started
    return Summary(report, summary.pictures)
