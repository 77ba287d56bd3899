"""The messages of an Evaluate stream, to and from the server's own types."""

import json
from collections.abc import AsyncIterator, Mapping
from types import MappingProxyType

import numpy as np

from tileloom.core.limits import Limits
from tileloom.core.metrics.report import ItemKey, plain
from tileloom.server.rpc.replies import version
from tileloom.server.rpc.requests import read_image
from tileloom.server.runtime.model import Model
from tileloom.server.tasks.evaluate.records import Counts, Example, ItemResult, Summary
from tileloom.v1 import evaluate_pb2
from tileloom.wire.arrays import array_from_message, write_array
from tileloom.wire.errors import InvalidSettings, TileloomError
from tileloom.wire.messages import optional
from tileloom.wire.status import error_to_message

_NO_SLICES: Mapping[str, str] = MappingProxyType({})
_IMAGE_FIELDS = ("image", "prediction", "truth_mask", "region")


def _read_counts(message: evaluate_pb2.Counts) -> Counts:
    arrays = (array_from_message(array) for array in message.arrays)
    widened = (array.astype(np.int64) if array.dtype.kind == "u" else array for array in arrays)
    values = dict(zip(message.names, widened, strict=False))
    return Counts(values, optional(message, "quality"), dict(message.panels), message.origin)


def _write_counts(message: evaluate_pb2.Counts, counts: Counts) -> None:
    """Whole numbers, which are never negative, travel in the smallest type that holds them."""
    message.MergeFrom(
        evaluate_pb2.Counts(origin=counts.origin, names=counts.values, quality=counts.quality, panels=counts.panels)
    )
    for array in counts.values.values():
        write_array(
            message.arrays.add(), array.astype(np.min_scalar_type(array.max())) if array.dtype == np.int64 else array
        )


def _read_example(index: int, message: evaluate_pb2.Example) -> Example:
    key = ItemKey(index, message.group, dict(message.slices) or _NO_SLICES)
    try:
        images = {name: read_image(getattr(message, name)) for name in _IMAGE_FIELDS if message.HasField(name)}
        counts = _read_counts(message.counts) if message.HasField("counts") else None
    except TileloomError as error:
        return Example(key, message.id, part_of=message.part_of, error=error)
    labels, ids = tuple(message.truth_labels), tuple(message.truth_ids)
    return Example(key, message.id, labels, message.part_of, ids, tuple(message.preprocess), counts, None, **images)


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


def item_results(model: Model | None, results: list[ItemResult]) -> evaluate_pb2.EvaluateResponse:
    message = evaluate_pb2.ItemResults(model=version(model) if model else None)
    for result in results:
        entry = message.results.add(id=result.example.id, index=result.example.key.index, panels=result.panels)
        if isinstance(result.outcome, TileloomError):
            entry.error.CopyFrom(error_to_message(result.outcome))
        elif isinstance(result.outcome, Counts):
            _write_counts(entry.counts, result.outcome)
        elif result.outcome is not None:
            entry.json = json.dumps(plain(result.outcome))
    return evaluate_pb2.EvaluateResponse(results=message)


def report(summary: Summary) -> evaluate_pb2.EvaluateResponse:
    figures = summary.results.to_json()
    message = evaluate_pb2.Report(
        metrics={name: value for name, value in figures["metrics"].items() if value is not None},
        json=json.dumps(figures),
        states=summary.results.states,
    )
    for picture in summary.pictures:
        message.pictures.add(index=picture.index, label=picture.label, panels=picture.panels)
    return evaluate_pb2.EvaluateResponse(report=message)
