"""One Evaluate stream: settings, then examples; results as they finish, then the report."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace

from tileloom.server.evaluation.classification import ClassificationEvaluation
from tileloom.server.evaluation.records import Evaluation, Example, ItemResult, Summary
from tileloom.server.evaluation.segmentation import SegmentationEvaluation
from tileloom.server.evaluation.verification import VerificationEvaluation
from tileloom.server.inference.engine import Engine
from tileloom.server.inference.model import Model
from tileloom.wire.errors import InvalidSettings
from tileloom.wire.settings import EvaluateSettings, FeatureSettings, Tiling

_MESSAGE_RESULTS = 1024


def _complete(settings: EvaluateSettings, model: Model | None) -> EvaluateSettings:
    """The settings, with the task and labels that the model gives them."""
    if model and not settings.cross_validation:
        model.require(settings.task or model.manifest.task)
        labels = model.manifest.class_names
        if labels and settings.labels and len(settings.labels) != len(labels):
            raise InvalidSettings(f"{len(settings.labels)} labels were given, but {model.name} has {len(labels)}")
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
        from tileloom.server.evaluation.crossval import CrossValidationEvaluation

        return CrossValidationEvaluation(engine, model, settings)
    if settings.task == "embed":
        return VerificationEvaluation(engine, model, settings)
    if settings.task == "segment":
        return SegmentationEvaluation(engine, model, settings)
    return ClassificationEvaluation(engine, model, settings)


async def evaluate(
    engine: Engine,
    model: Model | None,
    settings: EvaluateSettings,
    messages: AsyncIterator[list[Example]],
    send: Callable[[list[ItemResult]], Awaitable[None]],
) -> Summary:
    """Score a bounded number of messages at once, so that a fast sender waits instead of filling memory."""
    started = time.perf_counter()
    settings = _complete(settings, model)
    evaluation = await engine.offload(_begin, engine, model, settings)
    room, sending = asyncio.Semaphore(evaluation.window), asyncio.Lock()
    count = 0

    async def answer(results: list[ItemResult]) -> None:
        nonlocal count
        count += sum(isinstance(result.outcome, dict) for result in results)
        async with sending:
            for start in range(0, len(results), _MESSAGE_RESULTS):
                await send(results[start : start + _MESSAGE_RESULTS])

    async def score(examples: list[Example]) -> None:
        await answer(await evaluation.score(examples))
        room.release()

    try:
        async with asyncio.TaskGroup() as tasks:
            async for examples in messages:
                await room.acquire()
                tasks.create_task(score(examples))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None

    summary = await evaluation.summarize()
    await answer(summary.results)
    report = {
        "task": settings.task,
        "count": count,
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
