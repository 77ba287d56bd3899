from tileloom.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Stage(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STAGE_UNSPECIFIED: _ClassVar[Stage]
    STAGE_COUNT: _ClassVar[Stage]
    STAGE_MERGE: _ClassVar[Stage]

class Head(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    HEAD_UNSPECIFIED: _ClassVar[Head]
    HEAD_LOGISTIC: _ClassVar[Head]
    HEAD_MLP: _ClassVar[Head]
    HEAD_NEAREST: _ClassVar[Head]
    HEAD_EIGENFACES: _ClassVar[Head]
    HEAD_FISHERFACES: _ClassVar[Head]

class Scheme(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SCHEME_UNSPECIFIED: _ClassVar[Scheme]
    SCHEME_KFOLD: _ClassVar[Scheme]
    SCHEME_LEAVE_ONE_OUT: _ClassVar[Scheme]
    SCHEME_RANDOM: _ClassVar[Scheme]
STAGE_UNSPECIFIED: Stage
STAGE_COUNT: Stage
STAGE_MERGE: Stage
HEAD_UNSPECIFIED: Head
HEAD_LOGISTIC: Head
HEAD_MLP: Head
HEAD_NEAREST: Head
HEAD_EIGENFACES: Head
HEAD_FISHERFACES: Head
SCHEME_UNSPECIFIED: Scheme
SCHEME_KFOLD: Scheme
SCHEME_LEAVE_ONE_OUT: Scheme
SCHEME_RANDOM: Scheme

class EvaluateRequest(_message.Message):
    __slots__ = ("settings", "examples")
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    settings: EvaluateSettings
    examples: Examples
    def __init__(self, settings: _Optional[_Union[EvaluateSettings, _Mapping]] = ..., examples: _Optional[_Union[Examples, _Mapping]] = ...) -> None: ...

class EvaluateSettings(_message.Message):
    __slots__ = ("model", "task", "labels", "tiling", "threshold", "ignore", "pictures", "seed", "top_k", "features", "cross_validation", "stage", "also_ignore", "label_map", "metrics", "tolerance", "targets", "pairs", "states", "min_size", "largest")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    TILING_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    IGNORE_FIELD_NUMBER: _ClassVar[int]
    PICTURES_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    CROSS_VALIDATION_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    ALSO_IGNORE_FIELD_NUMBER: _ClassVar[int]
    LABEL_MAP_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    MIN_SIZE_FIELD_NUMBER: _ClassVar[int]
    LARGEST_FIELD_NUMBER: _ClassVar[int]
    model: str
    task: _types_pb2.Task
    labels: _containers.RepeatedScalarFieldContainer[str]
    tiling: _types_pb2.Tiling
    threshold: float
    ignore: str
    pictures: int
    seed: int
    top_k: int
    features: _types_pb2.FeatureSettings
    cross_validation: CrossValidation
    stage: Stage
    also_ignore: _containers.RepeatedScalarFieldContainer[str]
    label_map: str
    metrics: _containers.RepeatedScalarFieldContainer[str]
    tolerance: float
    targets: _containers.RepeatedScalarFieldContainer[str]
    pairs: _containers.RepeatedCompositeFieldContainer[Pair]
    states: bool
    min_size: int
    largest: bool
    def __init__(self, model: _Optional[str] = ..., task: _Optional[_Union[_types_pb2.Task, str]] = ..., labels: _Optional[_Iterable[str]] = ..., tiling: _Optional[_Union[_types_pb2.Tiling, _Mapping]] = ..., threshold: _Optional[float] = ..., ignore: _Optional[str] = ..., pictures: _Optional[int] = ..., seed: _Optional[int] = ..., top_k: _Optional[int] = ..., features: _Optional[_Union[_types_pb2.FeatureSettings, _Mapping]] = ..., cross_validation: _Optional[_Union[CrossValidation, _Mapping]] = ..., stage: _Optional[_Union[Stage, str]] = ..., also_ignore: _Optional[_Iterable[str]] = ..., label_map: _Optional[str] = ..., metrics: _Optional[_Iterable[str]] = ..., tolerance: _Optional[float] = ..., targets: _Optional[_Iterable[str]] = ..., pairs: _Optional[_Iterable[_Union[Pair, _Mapping]]] = ..., states: bool = ..., min_size: _Optional[int] = ..., largest: bool = ...) -> None: ...

class Pair(_message.Message):
    __slots__ = ("first", "second", "same")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    SECOND_FIELD_NUMBER: _ClassVar[int]
    SAME_FIELD_NUMBER: _ClassVar[int]
    first: str
    second: str
    same: bool
    def __init__(self, first: _Optional[str] = ..., second: _Optional[str] = ..., same: bool = ...) -> None: ...

class Counts(_message.Message):
    __slots__ = ("origin", "arrays", "panels", "names", "quality")
    class PanelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    ARRAYS_FIELD_NUMBER: _ClassVar[int]
    PANELS_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    QUALITY_FIELD_NUMBER: _ClassVar[int]
    origin: str
    arrays: _containers.RepeatedCompositeFieldContainer[_types_pb2.Array]
    panels: _containers.ScalarMap[str, bytes]
    names: _containers.RepeatedScalarFieldContainer[str]
    quality: float
    def __init__(self, origin: _Optional[str] = ..., arrays: _Optional[_Iterable[_Union[_types_pb2.Array, _Mapping]]] = ..., panels: _Optional[_Mapping[str, bytes]] = ..., names: _Optional[_Iterable[str]] = ..., quality: _Optional[float] = ...) -> None: ...

class CrossValidation(_message.Message):
    __slots__ = ("head", "hidden", "epochs", "scheme", "folds", "test_share", "shuffle")
    HEAD_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    SCHEME_FIELD_NUMBER: _ClassVar[int]
    FOLDS_FIELD_NUMBER: _ClassVar[int]
    TEST_SHARE_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    head: Head
    hidden: int
    epochs: int
    scheme: Scheme
    folds: int
    test_share: float
    shuffle: bool
    def __init__(self, head: _Optional[_Union[Head, str]] = ..., hidden: _Optional[int] = ..., epochs: _Optional[int] = ..., scheme: _Optional[_Union[Scheme, str]] = ..., folds: _Optional[int] = ..., test_share: _Optional[float] = ..., shuffle: bool = ...) -> None: ...

class Examples(_message.Message):
    __slots__ = ("examples",)
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    examples: _containers.RepeatedCompositeFieldContainer[Example]
    def __init__(self, examples: _Optional[_Iterable[_Union[Example, _Mapping]]] = ...) -> None: ...

class Example(_message.Message):
    __slots__ = ("id", "image", "prediction", "truth_mask", "region", "truth_labels", "group", "counts", "slices", "part_of", "truth_ids", "preprocess")
    class SlicesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    PREDICTION_FIELD_NUMBER: _ClassVar[int]
    TRUTH_MASK_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    TRUTH_LABELS_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    SLICES_FIELD_NUMBER: _ClassVar[int]
    PART_OF_FIELD_NUMBER: _ClassVar[int]
    TRUTH_IDS_FIELD_NUMBER: _ClassVar[int]
    PREPROCESS_FIELD_NUMBER: _ClassVar[int]
    id: str
    image: _types_pb2.Image
    prediction: _types_pb2.Image
    truth_mask: _types_pb2.Image
    region: _types_pb2.Image
    truth_labels: _containers.RepeatedScalarFieldContainer[str]
    group: str
    counts: Counts
    slices: _containers.ScalarMap[str, str]
    part_of: str
    truth_ids: _containers.RepeatedScalarFieldContainer[int]
    preprocess: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[str] = ..., image: _Optional[_Union[_types_pb2.Image, _Mapping]] = ..., prediction: _Optional[_Union[_types_pb2.Image, _Mapping]] = ..., truth_mask: _Optional[_Union[_types_pb2.Image, _Mapping]] = ..., region: _Optional[_Union[_types_pb2.Image, _Mapping]] = ..., truth_labels: _Optional[_Iterable[str]] = ..., group: _Optional[str] = ..., counts: _Optional[_Union[Counts, _Mapping]] = ..., slices: _Optional[_Mapping[str, str]] = ..., part_of: _Optional[str] = ..., truth_ids: _Optional[_Iterable[int]] = ..., preprocess: _Optional[_Iterable[str]] = ...) -> None: ...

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
    __slots__ = ("id", "index", "error", "json", "counts", "panels")
    class PanelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    PANELS_FIELD_NUMBER: _ClassVar[int]
    id: str
    index: int
    error: _types_pb2.Error
    json: str
    counts: Counts
    panels: _containers.ScalarMap[str, bytes]
    def __init__(self, id: _Optional[str] = ..., index: _Optional[int] = ..., error: _Optional[_Union[_types_pb2.Error, _Mapping]] = ..., json: _Optional[str] = ..., counts: _Optional[_Union[Counts, _Mapping]] = ..., panels: _Optional[_Mapping[str, bytes]] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("metrics", "json", "pictures", "states")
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
    STATES_FIELD_NUMBER: _ClassVar[int]
    metrics: _containers.ScalarMap[str, float]
    json: str
    pictures: _containers.RepeatedCompositeFieldContainer[Picture]
    states: bytes
    def __init__(self, metrics: _Optional[_Mapping[str, float]] = ..., json: _Optional[str] = ..., pictures: _Optional[_Iterable[_Union[Picture, _Mapping]]] = ..., states: _Optional[bytes] = ...) -> None: ...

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
