from tileloom.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class EvaluateRequest(_message.Message):
    __slots__ = ("settings", "examples")
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    settings: EvaluateSettings
    examples: Examples
    def __init__(self, settings: _Optional[_Union[EvaluateSettings, _Mapping]] = ..., examples: _Optional[_Union[Examples, _Mapping]] = ...) -> None: ...

class EvaluateSettings(_message.Message):
    __slots__ = ("model", "task", "labels", "tiling", "threshold", "ignore", "pictures", "seed", "top_k")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    TILING_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    IGNORE_FIELD_NUMBER: _ClassVar[int]
    PICTURES_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    model: str
    task: _types_pb2.Task
    labels: _containers.RepeatedScalarFieldContainer[str]
    tiling: _types_pb2.Tiling
    threshold: float
    ignore: str
    pictures: int
    seed: int
    top_k: int
    def __init__(self, model: _Optional[str] = ..., task: _Optional[_Union[_types_pb2.Task, str]] = ..., labels: _Optional[_Iterable[str]] = ..., tiling: _Optional[_Union[_types_pb2.Tiling, _Mapping]] = ..., threshold: _Optional[float] = ..., ignore: _Optional[str] = ..., pictures: _Optional[int] = ..., seed: _Optional[int] = ..., top_k: _Optional[int] = ...) -> None: ...

class Examples(_message.Message):
    __slots__ = ("examples",)
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    examples: _containers.RepeatedCompositeFieldContainer[Example]
    def __init__(self, examples: _Optional[_Iterable[_Union[Example, _Mapping]]] = ...) -> None: ...

class Example(_message.Message):
    __slots__ = ("id", "image", "prediction", "truth_mask", "region", "truth_labels")
    ID_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    PREDICTION_FIELD_NUMBER: _ClassVar[int]
    TRUTH_MASK_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    TRUTH_LABELS_FIELD_NUMBER: _ClassVar[int]
    id: str
    image: _types_pb2.Image
    prediction: _types_pb2.Image
    truth_mask: _types_pb2.Image
    region: _types_pb2.Image
    truth_labels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[str] = ..., image: _Optional[_Union[_types_pb2.Image, _Mapping]] = ..., prediction: _Optional[_Union[_types_pb2.Image, _Mapping]] = ..., truth_mask: _Optional[_Union[_types_pb2.Image, _Mapping]] = ..., region: _Optional[_Union[_types_pb2.Image, _Mapping]] = ..., truth_labels: _Optional[_Iterable[str]] = ...) -> None: ...

class EvaluateResponse(_message.Message):
    __slots__ = ("results", "report")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    results: ItemResults
    report: Report
    def __init__(self, results: _Optional[_Union[ItemResults, _Mapping]] = ..., report: _Optional[_Union[Report, _Mapping]] = ...) -> None: ...

class ItemResults(_message.Message):
    __slots__ = ("model", "results")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    model: _types_pb2.ModelVersion
    results: _containers.RepeatedCompositeFieldContainer[ItemResult]
    def __init__(self, model: _Optional[_Union[_types_pb2.ModelVersion, _Mapping]] = ..., results: _Optional[_Iterable[_Union[ItemResult, _Mapping]]] = ...) -> None: ...

class ItemResult(_message.Message):
    __slots__ = ("id", "index", "error", "json")
    ID_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    id: str
    index: int
    error: _types_pb2.Error
    json: str
    def __init__(self, id: _Optional[str] = ..., index: _Optional[int] = ..., error: _Optional[_Union[_types_pb2.Error, _Mapping]] = ..., json: _Optional[str] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("metrics", "json", "pictures")
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    METRICS_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    PICTURES_FIELD_NUMBER: _ClassVar[int]
    metrics: _containers.ScalarMap[str, float]
    json: str
    pictures: _containers.RepeatedCompositeFieldContainer[Picture]
    def __init__(self, metrics: _Optional[_Mapping[str, float]] = ..., json: _Optional[str] = ..., pictures: _Optional[_Iterable[_Union[Picture, _Mapping]]] = ...) -> None: ...

class Picture(_message.Message):
    __slots__ = ("index", "label", "panels")
    class PanelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    INDEX_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    PANELS_FIELD_NUMBER: _ClassVar[int]
    index: int
    label: str
    panels: _containers.ScalarMap[str, bytes]
    def __init__(self, index: _Optional[int] = ..., label: _Optional[str] = ..., panels: _Optional[_Mapping[str, bytes]] = ...) -> None: ...
