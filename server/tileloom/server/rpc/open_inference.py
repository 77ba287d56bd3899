"""The Open Inference Protocol (KServe V2), through the same batcher as every other call."""

import struct
from importlib import metadata

import numpy as np

from tileloom.core.limits import Limits
from tileloom.core.model.tensors import input_shape
from tileloom.core.types import Array
from tileloom.server.rpc.calls import LARGE_MESSAGE, Context, Servicer, rpc
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.batcher import Caller
from tileloom.server.tasks.classify import classify_live
from tileloom.server.tasks.features import Extractor
from tileloom.server.tasks.images import Outcome
from tileloom.server.tasks.segment import SegmentOptions, segment_live, to_probabilities
from tileloom.server.tasks.tensors import run_tensor
from tileloom.v1 import open_inference_pb2 as pb
from tileloom.wire.arrays import array_from_bytes
from tileloom.wire.errors import InvalidInput, InvalidSettings, NotFound, TileloomError, listing
from tileloom.wire.settings import FeatureSettings

SERVICE = "inference.GRPCInferenceService"
_DATATYPES = {"float32": "FP32", "float16": "FP16", "float64": "FP64", "uint8": "UINT8"}
_FILES = "image_bytes"


def _input_shape(model: Model) -> list[int]:
    spec = model.manifest.input
    return [-1, *input_shape(spec, spec.size or (-1,) * spec.axes)]


def _file_outputs(model: Model) -> dict[str, tuple[str, list[int]]]:
    """The type and shape of each output for `image_bytes`, the default first."""
    task, classes = model.manifest.task, model.manifest.classes
    if model.manifest.segments:
        sides = [1, *[-1] * model.manifest.input.axes]
        mask = [*sides, classes] if model.manifest.multilabel else sides
        return {"mask": ("UINT8", mask), "probabilities": ("FP32", [*sides, classes])}
    return {"features": ("FP32", [-1, -1])} if task == "embed" else {"probabilities": ("FP32", [-1, classes])}


def _split_files(raw: bytes, limits: Limits) -> list[bytes]:
    """Each element of a BYTES tensor follows its length, in four bytes."""
    files, start = [], 0
    while start < len(raw):
        end = start + 4 + (struct.unpack_from("<I", raw, start)[0] if start + 4 <= len(raw) else 0)
        if end > len(raw) or end == start + 4:
            raise InvalidInput("the BYTES tensor is cut short, or has an empty element")
        files.append(raw[start + 4 : end])
        limits.check("items", len(files), "the request")
        start = end
    return files


def _stack(outcomes: list[Outcome]) -> Array:
    """The protocol has no error for one item, so the first fails the call."""
    for place, outcome in enumerate(outcomes):
        if isinstance(outcome, TileloomError):
            raise type(outcome)(f"image {place}: {outcome}")
    return np.array(outcomes)


def _reply(model: Model, request_id: str, outputs: dict[str, Array]) -> pb.OpenInferResponse:
    reply = pb.OpenInferResponse(model=model.name, version=model.version, id=request_id)
    for name, values in outputs.items():
        reply.outputs.add(name=name, datatype=_DATATYPES[values.dtype.type.__name__], shape=values.shape)
        reply.raw_outputs.append(values.tobytes())
    return reply


class OpenInferenceServicer(Servicer):
    def _version(self, name: str, version: str) -> Model:
        model = self.model(name)
        # Clients that were written for numbered versions ask for "1".
        if version not in ("", "1", model.version):
            raise NotFound(f"{model.name} is served only in version {model.version}")
        return model

    async def ServerLive(self, request: pb.OpenServerRequest, context: Context) -> pb.OpenStatus:
        return pb.OpenStatus(ok=True)

    async def ServerReady(self, request: pb.OpenServerRequest, context: Context) -> pb.OpenStatus:
        return pb.OpenStatus(ok=self.registry.ready)

    async def ServerMetadata(self, request: pb.OpenServerRequest, context: Context) -> pb.OpenServerMetadata:
        return pb.OpenServerMetadata(name="tileloom", version=metadata.version("tileloom"))

    async def ModelReady(self, request: pb.OpenModelRequest, context: Context) -> pb.OpenStatus:
        try:
            return pb.OpenStatus(ok=bool(self._version(request.name, request.version)))
        except NotFound:
            return pb.OpenStatus(ok=False)

    @rpc
    async def ModelMetadata(self, request: pb.OpenModelRequest, context: Context) -> pb.OpenModelMetadata:
        model = self._version(request.name, request.version)
        takes, sample = model.manifest.input, model.sample_output
        free = not takes.size
        sides = [
            -1 if free and axis in "DHWP" else side
            for axis, side in zip(model.manifest.output.layout[1:] + "...", sample.shape[1:], strict=False)
        ]
        output = model.manifest.output.name
        inputs = [(takes.name, _DATATYPES[takes.dtype], _input_shape(model)), (_FILES, "BYTES", [-1])]
        outputs = [(output, _DATATYPES[sample.dtype.name], [-1, *sides])]
        outputs += [(name, *kind) for name, kind in _file_outputs(model).items() if name != output]
        reply = pb.OpenModelMetadata(name=model.name, versions=[model.version], platform="onnxruntime_onnx")
        for described, tensors in ((reply.inputs, inputs), (reply.outputs, outputs)):
            for name, datatype, shape in tensors:
                described.add(name=name, datatype=datatype, shape=shape)
        return reply

    @rpc
    async def ModelInfer(self, request: pb.OpenInferRequest, context: Context) -> pb.OpenInferResponse:
        model = self._version(request.model, request.version)
        if len(request.inputs) != 1 or len(request.raw_inputs) > 1:
            raise InvalidSettings(f"give one input: {model.manifest.input.name}, or {_FILES} of the type BYTES")
        if any(output.parameters for output in request.outputs):
            raise InvalidSettings("outputs take no parameters; classification and shared memory are not served")
        tensor, raw = request.inputs[0], request.raw_inputs[0] if request.raw_inputs else None
        files = tensor.datatype == "BYTES"
        offered = tuple(_file_outputs(model)) if files else (model.manifest.output.name,)
        wanted = list(dict.fromkeys(output.name for output in request.outputs)) or [offered[0]]
        if not set(wanted) <= set(offered):
            raise InvalidSettings(f"for this input the outputs are {listing(offered)}")
        engine = self.engine
        if files:
            images = _split_files(raw, engine.limits) if raw else list(tensor.contents.files)
            results = await self._run_files(model, images, wanted)
        else:
            batch = await engine.compute(raw is None, self._read_tensor, model, tensor, raw)
            results = {offered[0]: await run_tensor(engine, model, batch)}
        outputs = {name: results[name] for name in wanted}
        heavy = sum(values.nbytes for values in outputs.values()) > LARGE_MESSAGE
        return await engine.compute(heavy, _reply, model, request.id, outputs)

    def _read_tensor(self, model: Model, tensor: pb.OpenTensor, raw: bytes | None) -> Array:
        spec, expected, shape = model.manifest.input, _input_shape(model), list(tensor.shape)
        fits = len(shape) == len(expected) and all(
            got > 0 and side in (-1, got) for got, side in zip(shape, expected, strict=True)
        )
        if (tensor.name, tensor.datatype) != (spec.name, _DATATYPES[spec.dtype]) or not fits:
            raise InvalidInput(
                f"{model.name} takes {spec.name} as {_DATATYPES[spec.dtype]} {expected}; got {shape[:8]}"
            )
        self.engine.limits.check("items", shape[0], "the batch")
        if raw is None:
            contents = tensor.contents
            raw = np.array(contents.floats or contents.doubles or contents.unsigned).astype(spec.dtype).tobytes()
        batch = array_from_bytes(spec.dtype, tuple(shape), raw)
        self.engine.limits.check("pixels", batch.size // spec.channels, "the batch")
        return batch

    async def _run_files(self, model: Model, files: list[bytes], wanted: list[str]) -> dict[str, Array]:
        engine, task = self.engine, model.manifest.task
        engine.limits.check("items", len(files), "the request")
        if not files or (model.manifest.segments and len(files) > 1):
            raise InvalidInput("give one image to segment, or one or more to classify")
        if model.manifest.segments:
            result = await segment_live(engine, model, files[0], None, SegmentOptions(), "probabilities" in wanted)
            found = {"mask": np.moveaxis(result.mask, 0, -1) if model.manifest.multilabel else result.mask}
            if result.scores is not None:
                found["probabilities"] = to_probabilities(result.scores, model.manifest.classes)
            return {name: array[None] for name, array in found.items()}
        if task == "embed":
            extractor = Extractor(engine, model, FeatureSettings(), Caller())
            return {"features": _stack(await extractor.run(files))}
        results = await classify_live(engine, model, files, None)
        return {"probabilities": _stack([r if isinstance(r, TileloomError) else r.scores for r in results])}
