"""tileloom.v1.VisionService."""

import math
from collections.abc import AsyncIterator

from tileloom.server.evaluation.records import ItemResult
from tileloom.server.evaluation.stream import evaluate
from tileloom.server.inference.batcher import Caller
from tileloom.server.inference.classify import Rule, classify
from tileloom.server.inference.engine import Engine
from tileloom.server.inference.features import Extractor
from tileloom.server.inference.plans import plan_tiling
from tileloom.server.inference.registry import Registry
from tileloom.server.inference.segment import Scene, Segmenter, choose_threshold
from tileloom.server.rpc import replies
from tileloom.server.rpc.calls import Context, rpc
from tileloom.server.rpc.requests import read_examples, read_image, read_images
from tileloom.v1 import evaluate_pb2, vision_pb2, vision_pb2_grpc
from tileloom.wire import messages
from tileloom.wire.errors import InvalidSettings
from tileloom.wire.settings import check_threshold


def _threshold(request: vision_pb2.SegmentRequest | vision_pb2.ClassifyRequest) -> float | None:
    threshold: float | None = messages.optional(request, "threshold")
    check_threshold(threshold)
    return threshold


class VisionServicer(vision_pb2_grpc.VisionServiceServicer):
    def __init__(self, engine: Engine, registry: Registry) -> None:
        self._engine, self._registry = engine, registry

    @rpc
    async def Segment(self, request: vision_pb2.SegmentRequest, context: Context) -> vision_pb2.SegmentResponse:
        model = self._registry.get(request.model)
        model.require("segment")
        manifest = model.manifest
        threshold = choose_threshold(_threshold(request), manifest.threshold, manifest.classes)
        plan = plan_tiling(messages.tiling_from_message(request.tiling), manifest)
        segmenter = Segmenter(self._engine, model, plan, Caller())

        def prepare() -> Scene:
            picture = segmenter.open(read_image(request.image))
            if request.probabilities:
                size = math.prod(picture.size) * (4 * manifest.classes + 1)
                replies.check_size(size, "ask for the mask alone, or send the image in parts")
            return segmenter.prepare(picture, read_image(request.region) if request.HasField("region") else None)

        scene = await self._engine.offload(prepare)
        scores, tiles = await segmenter.run(scene)
        reply = (model, scene, scores, tiles, threshold, request.probabilities)
        return await self._engine.offload(replies.segmentation, *reply)

    @rpc
    async def Classify(self, request: vision_pb2.ClassifyRequest, context: Context) -> vision_pb2.ClassifyResponse:
        model = self._registry.get(request.model)
        model.require("classify", "multilabel")
        manifest = model.manifest
        rule = Rule.settle(manifest.task == "multilabel", manifest.classes, _threshold(request), manifest.threshold)
        outcomes = await classify(self._engine, model, read_images(request.images, self._engine.limits), Caller())
        return replies.classifications(model, outcomes, rule, request.top_k)

    @rpc
    async def ExtractFeatures(
        self, request: vision_pb2.ExtractFeaturesRequest, context: Context
    ) -> vision_pb2.ExtractFeaturesResponse:
        model = self._registry.get(request.model)
        extractor = Extractor(self._engine, model, messages.features_from_message(request.settings), Caller())
        replies.check_size(len(request.images) * (4 * extractor.length + 32), "send fewer images, or pool")
        outcomes = await extractor.run(read_images(request.images, self._engine.limits))
        return await self._engine.offload(replies.features, model, extractor.layer_name, outcomes)

    @rpc
    async def Evaluate(  # type: ignore[override]  # The stubs know only handlers that yield.
        self, requests: AsyncIterator[evaluate_pb2.EvaluateRequest], context: Context
    ) -> None:
        requests = aiter(requests)
        first = await anext(requests, None)
        if first is None or not first.HasField("settings"):
            raise InvalidSettings("an Evaluate stream starts with its settings")
        settings = messages.evaluate_from_message(first.settings)
        model = self._registry.get(settings.model) if settings.model else None

        async def send(results: list[ItemResult]) -> None:
            await context.write(replies.item_results(model, results))

        summary = await evaluate(self._engine, model, settings, read_examples(requests, self._engine.limits), send)
        await context.write(await self._engine.offload(replies.report, summary))

    @rpc
    async def ListModels(
        self, request: vision_pb2.ListModelsRequest, context: Context
    ) -> vision_pb2.ListModelsResponse:
        return vision_pb2.ListModelsResponse(models=[replies.model_info(model) for model in self._registry])
