"""The messages of an Evaluate stream, to and from the server's own types."""

import json
import math
from collections.abc import AsyncIterator
from typing import Any

import numpy as np

from tileloom.core.limits import Limits
from tileloom.server.rpc.replies import version
from tileloom.server.rpc.requests import read_image
from tileloom.server.runtime.model import Model
from tileloom.server.tasks.evaluate.records import Counts, Example, ItemResult, Summary
from tileloom.v1 import evaluate_pb2
from tileloom.wire.arrays import array_from_message, array_to_message
from tileloom.wire.errors import InvalidSettings, TileloomError
from tileloom.wire.status import error_to_message

_IMAGE_FIELDS = ("image", "prediction", "truth_mask", "region")


def _read_example(index: int, message: evaluate_pb2.Example) -> Example:
    try:
        images = {name: read_image(getattr(message, name)) for name in _IMAGE_FIELDS if message.HasField(name)}
        arrays = list(map(array_from_message, message.counts.arrays)) if message.HasField("counts") else []
    except TileloomError as error:
        return Example(index, message.id, error=error)
    counts = Counts(arrays, dict(message.counts.panels), message.counts.origin) if arrays else None
    return Example(
        index,
        message.id,
        counts=counts,
        truth_labels=tuple(message.truth_labels),
        group=message.group,
        error=None,
        **images,
    )


async def read_examples(
    requests: AsyncIterator[evaluate_pb2.EvaluateRequest], limits: Limits
) -> AsyncIterator[list[Example]]:
    index = 0
    async for request in requests:
        if not request.HasField("examples"):
            raise InvalidSettings("after the settings, each message of an Evaluate stream holds examples")
        messages = request.examples.examples
        limits.check("items", len(messages), "the message")
        yield [_read_example(index + offset, message) for offset, message in enumerate(messages)]
        index += len(messages)


def _plain(value: Any) -> Any:
    """As JSON can hold it: an undefined figure is None."""
    if type(value) in (str, bool, int):
        return value
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind != "f":
            return value.tolist()
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def item_results(model: Model | None, results: list[ItemResult]) -> evaluate_pb2.EvaluateResponse:
    message = evaluate_pb2.ItemResults(model=version(model) if model else None)
    for result in results:
        entry = message.results.add(id=result.id, index=result.index)
        if isinstance(result.outcome, TileloomError):
            entry.error.CopyFrom(error_to_message(result.outcome))
        elif isinstance(result.outcome, Counts):
            counts = result.outcome
            arrays = map(array_to_message, counts.arrays)
            entry.counts.CopyFrom(evaluate_pb2.Counts(origin=counts.origin, arrays=arrays, panels=counts.panels))
        elif result.outcome is not None:
            entry.json = json.dumps(_plain(result.outcome))
    return evaluate_pb2.EvaluateResponse(results=message)


def report(summary: Summary) -> evaluate_pb2.EvaluateResponse:
    figures = _plain(summary.figures)
    message = evaluate_pb2.Report(
        metrics={name: value for name, value in figures["metrics"].items() if value is not None},
        json=json.dumps(figures),
    )
    for picture in summary.pictures:
        message.pictures.add(index=picture.index, label=picture.label, panels=picture.panels)
    return evaluate_pb2.EvaluateResponse(report=message)
