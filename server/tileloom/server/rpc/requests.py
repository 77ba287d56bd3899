"""Messages to the server's own types."""

from collections.abc import AsyncIterator, Sequence

from tileloom.core.limits import Limits
from tileloom.core.types import ImageData
from tileloom.server.tasks.evaluate.records import Counts, Example
from tileloom.server.tasks.images import Item
from tileloom.v1 import evaluate_pb2, types_pb2
from tileloom.wire.arrays import array_from_message
from tileloom.wire.errors import InvalidInput, InvalidSettings, TileloomError, attempt

_IMAGE_FIELDS = ("image", "prediction", "truth_mask", "region")


def read_image(message: types_pb2.Image) -> ImageData:
    source = message.WhichOneof("source")
    if source is None:
        raise InvalidInput("the image holds neither a file nor an array")
    return message.file if source == "file" else array_from_message(message.array)


def read_images(messages: Sequence[types_pb2.Image], limits: Limits) -> list[Item]:
    limits.check("items", len(messages), "the request")
    return [attempt(read_image, message) for message in messages]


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
