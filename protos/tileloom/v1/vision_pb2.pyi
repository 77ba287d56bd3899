from tileloom.v1 import evaluate_pb2 as _evaluate_pb2
from tileloom.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SegmentRequest(_message.Message):
    __slots__ = ("model", "image", "region", "tiling", "threshold", "probabilities", "min_size", "largest", "preprocess")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    TILING_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    MIN_SIZE_FIELD_NUMBER: _ClassVar[int]
    LARGEST_FIELD_NUMBER: _ClassVar[int]
    PREPROCESS_FIELD_NUMBER: _ClassVar[int]
    model: str
    image: _types_pb2.Image
    region: _types_pb2.Image
    tiling: _types_pb2.Tiling
    threshold: float
    probabilities: bool
    min_size: int
    largest: bool
    preprocess: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, model: _Optional[str] = ..., image: _Optional[_Union[_types_pb2.Image, _Mapping]] = ..., region: _Optional[_Union[_types_pb2.Image, _Mapping]] = ..., tiling: _Optional[_Union[_types_pb2.Tiling, _Mapping]] = ..., threshold: _Optional[float] = ..., probabilities: bool = ..., min_size: _Optional[int] = ..., largest: bool = ..., preprocess: _Optional[_Iterable[str]] = ...) -> None: ...

class SegmentPartsRequest(_message.Message):
    __slots__ = ("request", "data")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    request: SegmentRequest
    data: bytes
    def __init__(self, request: _Optional[_Union[SegmentRequest, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class SegmentResponse(_message.Message):
    __slots__ = ("model", "mask_png", "probabilities", "labels", "tiles", "class_masks_png", "volume_mask")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MASK_PNG_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    TILES_FIELD_NUMBER: _ClassVar[int]
    CLASS_MASKS_PNG_FIELD_NUMBER: _ClassVar[int]
    VOLUME_MASK_FIELD_NUMBER: _ClassVar[int]
    model: _types_pb2.ModelVersion
    mask_png: bytes
    probabilities: _types_pb2.Array
    labels: _containers.RepeatedScalarFieldContainer[str]
    tiles: int
    class_masks_png: _containers.RepeatedScalarFieldContainer[bytes]
    volume_mask: _types_pb2.Image
    def __init__(self, model: _Optional[_Union[_types_pb2.ModelVersion, _Mapping]] = ..., mask_png: _Optional[bytes] = ..., probabilities: _Optional[_Union[_types_pb2.Array, _Mapping]] = ..., labels: _Optional[_Iterable[str]] = ..., tiles: _Optional[int] = ..., class_masks_png: _Optional[_Iterable[bytes]] = ..., volume_mask: _Optional[_Union[_types_pb2.Image, _Mapping]] = ...) -> None: ...

class ClassifyRequest(_message.Message):
    __slots__ = ("model", "images", "top_k", "threshold")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    model: str
    images: _containers.RepeatedCompositeFieldContainer[_types_pb2.Image]
    top_k: int
    threshold: float
    def __init__(self, model: _Optional[str] = ..., images: _Optional[_Iterable[_Union[_types_pb2.Image, _Mapping]]] = ..., top_k: _Optional[int] = ..., threshold: _Optional[float] = ...) -> None: ...

class ClassifyResponse(_message.Message):
    __slots__ = ("model", "labels", "results")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    model: _types_pb2.ModelVersion
    labels: _containers.RepeatedScalarFieldContainer[str]
    results: _containers.RepeatedCompositeFieldContainer[Classification]
    def __init__(self, model: _Optional[_Union[_types_pb2.ModelVersion, _Mapping]] = ..., labels: _Optional[_Iterable[str]] = ..., results: _Optional[_Iterable[_Union[Classification, _Mapping]]] = ...) -> None: ...

class Classification(_message.Message):
    __slots__ = ("error", "chosen", "classes", "scores", "score")
    ERROR_FIELD_NUMBER: _ClassVar[int]
    CHOSEN_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    error: _types_pb2.Error
    chosen: _containers.RepeatedScalarFieldContainer[int]
    classes: _containers.RepeatedScalarFieldContainer[int]
    scores: _containers.RepeatedScalarFieldContainer[float]
    score: float
    def __init__(self, error: _Optional[_Union[_types_pb2.Error, _Mapping]] = ..., chosen: _Optional[_Iterable[int]] = ..., classes: _Optional[_Iterable[int]] = ..., scores: _Optional[_Iterable[float]] = ..., score: _Optional[float] = ...) -> None: ...

class ExtractFeaturesRequest(_message.Message):
    __slots__ = ("model", "images", "settings")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    model: str
    images: _containers.RepeatedCompositeFieldContainer[_types_pb2.Image]
    settings: _types_pb2.FeatureSettings
    def __init__(self, model: _Optional[str] = ..., images: _Optional[_Iterable[_Union[_types_pb2.Image, _Mapping]]] = ..., settings: _Optional[_Union[_types_pb2.FeatureSettings, _Mapping]] = ...) -> None: ...

class ExtractFeaturesResponse(_message.Message):
    __slots__ = ("model", "layer", "results")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    model: _types_pb2.ModelVersion
    layer: str
    results: _containers.RepeatedCompositeFieldContainer[Features]
    def __init__(self, model: _Optional[_Union[_types_pb2.ModelVersion, _Mapping]] = ..., layer: _Optional[str] = ..., results: _Optional[_Iterable[_Union[Features, _Mapping]]] = ...) -> None: ...

class Features(_message.Message):
    __slots__ = ("vector", "error")
    VECTOR_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    vector: _types_pb2.Array
    error: _types_pb2.Error
    def __init__(self, vector: _Optional[_Union[_types_pb2.Array, _Mapping]] = ..., error: _Optional[_Union[_types_pb2.Error, _Mapping]] = ...) -> None: ...

class ListModelsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListModelsResponse(_message.Message):
    __slots__ = ("models",)
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[ModelInfo]
    def __init__(self, models: _Optional[_Iterable[_Union[ModelInfo, _Mapping]]] = ...) -> None: ...

class ModelInfo(_message.Message):
    __slots__ = ("model", "task", "labels", "labelled", "input_shape", "preprocess", "device", "tiling", "layers", "feature_layer", "usual_tile", "takes_whole", "precision", "nodes_on_cpu", "halo", "period", "mpp", "margin")
    class NodesOnCpuEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    LABELLED_FIELD_NUMBER: _ClassVar[int]
    INPUT_SHAPE_FIELD_NUMBER: _ClassVar[int]
    PREPROCESS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    TILING_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    FEATURE_LAYER_FIELD_NUMBER: _ClassVar[int]
    USUAL_TILE_FIELD_NUMBER: _ClassVar[int]
    TAKES_WHOLE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    NODES_ON_CPU_FIELD_NUMBER: _ClassVar[int]
    HALO_FIELD_NUMBER: _ClassVar[int]
    PERIOD_FIELD_NUMBER: _ClassVar[int]
    MPP_FIELD_NUMBER: _ClassVar[int]
    MARGIN_FIELD_NUMBER: _ClassVar[int]
    model: _types_pb2.ModelVersion
    task: _types_pb2.Task
    labels: _containers.RepeatedScalarFieldContainer[str]
    labelled: bool
    input_shape: _containers.RepeatedScalarFieldContainer[int]
    preprocess: _containers.RepeatedScalarFieldContainer[str]
    device: str
    tiling: _types_pb2.Tiling
    layers: _containers.RepeatedCompositeFieldContainer[Layer]
    feature_layer: str
    usual_tile: _containers.RepeatedScalarFieldContainer[int]
    takes_whole: bool
    precision: str
    nodes_on_cpu: _containers.ScalarMap[str, int]
    halo: int
    period: int
    mpp: float
    margin: int
    def __init__(self, model: _Optional[_Union[_types_pb2.ModelVersion, _Mapping]] = ..., task: _Optional[_Union[_types_pb2.Task, str]] = ..., labels: _Optional[_Iterable[str]] = ..., labelled: bool = ..., input_shape: _Optional[_Iterable[int]] = ..., preprocess: _Optional[_Iterable[str]] = ..., device: _Optional[str] = ..., tiling: _Optional[_Union[_types_pb2.Tiling, _Mapping]] = ..., layers: _Optional[_Iterable[_Union[Layer, _Mapping]]] = ..., feature_layer: _Optional[str] = ..., usual_tile: _Optional[_Iterable[int]] = ..., takes_whole: bool = ..., precision: _Optional[str] = ..., nodes_on_cpu: _Optional[_Mapping[str, int]] = ..., halo: _Optional[int] = ..., period: _Optional[int] = ..., mpp: _Optional[float] = ..., margin: _Optional[int] = ...) -> None: ...

class Layer(_message.Message):
    __slots__ = ("name", "shape")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...
