"""tileloom.v1.VisionService."""

from collections.abc import AsyncIterator

from tileloom.core.types import ImageData
from tileloom.server.rpc import evaluate_messages, replies
from tileloom.server.rpc.calls import Context, Servicer, parse, rpc
from tileloom.server.rpc.requests import read_image, read_images
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.tasks.classify import classify_live, is_heavy
from tileloom.server.tasks.evaluate.records import ItemResult
from tileloom.server.tasks.evaluate.stream import evaluate, waiting_for_caller
from tileloom.server.tasks.features import Extractor
from tileloom.server.tasks.segment import SegmentOptions, segment_live
from tileloom.v1 import evaluate_pb2, vision_pb2, vision_pb2_grpc
from tileloom.wire import messages
from tileloom.wire.arrays import array_bytes, image_from_message
from tileloom.wire.errors import InvalidSettings
from tileloom.wire.settings import check_threshold


def _threshold(request: vision_pb2.SegmentRequest | vision_pb2.ClassifyRequest) -> float | None:
    threshold: float | None = messages.optional(request, "threshold")
    check_threshold(threshold)
    return threshold


class VisionServicer(Servicer, vision_pb2_grpc.VisionServiceServicer):
    @rpc
    async def Segment(self, request: vision_pb2.SegmentRequest, context: Context) -> vision_pb2.SegmentResponse:
        return await self._segment(self.model(request.model), request, read_image(request.image))

    @rpc
    async def SegmentParts(  # type: ignore[override]  # It gets the first message, and reads the others itself.
        self, request: vision_pb2.SegmentPartsRequest, context: Context
    ) -> vision_pb2.SegmentResponse:
        image = request.request.image
        if not image.HasField("array") or image.array.data:
            raise InvalidSettings("the first message holds the request, whose image is an array without its data")
        model, size = self.model(request.request.model), array_bytes(image.array.dtype, tuple(image.array.shape))
        data = await self.uploads.receive_parts(context, size, lambda part: parse(type(request), part).data)
        return await self._segment(model, request.request, image_from_message(image, data))

    async def _segment(
        self, model: Model, request: vision_pb2.SegmentRequest, image: ImageData
    ) -> vision_pb2.SegmentResponse:
        options = SegmentOptions(
            messages.tiling_from_message(request.tiling),
            _threshold(request),
            request.min_size,
            request.largest,
            tuple(request.preprocess),
        )
        region = read_image(request.region) if request.HasField("region") else None
        result = await segment_live(self.engine, model, image, region, options, request.probabilities)
        return await self.engine.offload(replies.segmentation, model, result)

    @rpc
    async def Classify(self, request: vision_pb2.ClassifyRequest, context: Context) -> vision_pb2.ClassifyResponse:
        model, images = self.model(request.model), read_images(request.images, self.engine.limits)
        result = await classify_live(self.engine, model, images, _threshold(request))
        self.count_images(model, result)
        return await self.engine.compute(is_heavy(model, images), replies.classifications, model, result, request.top_k)

    @rpc
    async def ExtractFeatures(
        self, request: vision_pb2.ExtractFeaturesRequest, context: Context
    ) -> vision_pb2.ExtractFeaturesResponse:
        model, images = self.model(request.model), read_images(request.images, self.engine.limits)
        extractor = Extractor(self.engine, model, messages.features_from_message(request.settings), Caller())
        outcomes = await extractor.run(images)
        self.count_images(model, outcomes)
        return await self.engine.compute(len(images) > 1, replies.features, model, extractor.layer_name, outcomes)

    @rpc
    async def Evaluate(  # type: ignore[override]  # The stubs know only handlers that yield.
        self, requests: AsyncIterator[evaluate_pb2.EvaluateRequest], context: Context
    ) -> None:
        engine, requests = self.engine, aiter(requests)
        async with waiting_for_caller(engine.limits):
            first = await anext(requests, None)
        if first is None or not first.HasField("settings"):
            raise InvalidSettings("an Evaluate stream starts with its settings")
        settings = messages.evaluate_from_message(first.settings)
        model = self.model(settings.model) if settings.model else None

        async def write(response: evaluate_pb2.EvaluateResponse) -> None:
            async with waiting_for_caller(engine.limits):
                await context.write(response)

        async def send(results: list[ItemResult]) -> None:
            await write(evaluate_messages.item_results(model, results))

        examples = evaluate_messages.read_examples(requests, engine.limits)
        if summary := await evaluate(engine, model, settings, examples, send):
            await write(await engine.offload(evaluate_messages.report, summary))

    @rpc
    async def ListModels(
        self, request: vision_pb2.ListModelsRequest, context: Context
    ) -> vision_pb2.ListModelsResponse:
        return vision_pb2.ListModelsResponse(models=[replies.model_info(model) for model in self.registry])
