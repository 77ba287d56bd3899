"""Messages to the server's own types."""

from collections.abc import Sequence

from tileloom.core.limits import Limits
from tileloom.core.types import ImageData
from tileloom.server.tasks.images import Item
from tileloom.v1 import types_pb2
from tileloom.wire.arrays import image_from_message
from tileloom.wire.errors import attempt


def read_image(message: types_pb2.Image) -> ImageData:
    return image_from_message(message)


def read_images(messages: Sequence[types_pb2.Image], limits: Limits) -> list[Item]:
    limits.check("items", len(messages), "the request")
    return [attempt(read_image, message) for message in messages]
