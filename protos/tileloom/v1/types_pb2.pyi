from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Task(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TASK_UNSPECIFIED: _ClassVar[Task]
    TASK_SEGMENT: _ClassVar[Task]
    TASK_CLASSIFY: _ClassVar[Task]
    TASK_MULTILABEL: _ClassVar[Task]
    TASK_EMBED: _ClassVar[Task]
    TASK_SEGMENT_MULTILABEL: _ClassVar[Task]

class Blend(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    BLEND_UNSPECIFIED: _ClassVar[Blend]
    BLEND_MEAN: _ClassVar[Blend]
    BLEND_GAUSSIAN: _ClassVar[Blend]

class Edge(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    EDGE_UNSPECIFIED: _ClassVar[Edge]
    EDGE_SHIFT: _ClassVar[Edge]
    EDGE_PAD: _ClassVar[Edge]

class Tta(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TTA_UNSPECIFIED: _ClassVar[Tta]
    TTA_NONE: _ClassVar[Tta]
    TTA_FLIPS: _ClassVar[Tta]
    TTA_D4: _ClassVar[Tta]

class Preset(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PRESET_UNSPECIFIED: _ClassVar[Preset]
    PRESET_MONAI: _ClassVar[Preset]
    PRESET_NNUNET: _ClassVar[Preset]

class Pooling(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    POOLING_UNSPECIFIED: _ClassVar[Pooling]
    POOLING_FLATTEN: _ClassVar[Pooling]
    POOLING_AVERAGE: _ClassVar[Pooling]
    POOLING_MAX: _ClassVar[Pooling]
TASK_UNSPECIFIED: Task
TASK_SEGMENT: Task
TASK_CLASSIFY: Task
TASK_MULTILABEL: Task
TASK_EMBED: Task
TASK_SEGMENT_MULTILABEL: Task
BLEND_UNSPECIFIED: Blend
BLEND_MEAN: Blend
BLEND_GAUSSIAN: Blend
EDGE_UNSPECIFIED: Edge
EDGE_SHIFT: Edge
EDGE_PAD: Edge
TTA_UNSPECIFIED: Tta
TTA_NONE: Tta
TTA_FLIPS: Tta
TTA_D4: Tta
PRESET_UNSPECIFIED: Preset
PRESET_MONAI: Preset
PRESET_NNUNET: Preset
POOLING_UNSPECIFIED: Pooling
POOLING_FLATTEN: Pooling
POOLING_AVERAGE: Pooling
POOLING_MAX: Pooling

class Array(_message.Message):
    __slots__ = ("dtype", "shape", "data")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class Geometry(_message.Message):
    __slots__ = ("spacing", "unit", "affine")
    SPACING_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    AFFINE_FIELD_NUMBER: _ClassVar[int]
    spacing: _containers.RepeatedScalarFieldContainer[float]
    unit: str
    affine: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, spacing: _Optional[_Iterable[float]] = ..., unit: _Optional[str] = ..., affine: _Optional[_Iterable[float]] = ...) -> None: ...

class Image(_message.Message):
    __slots__ = ("file", "array", "channels", "geometry", "black_level")
    FILE_FIELD_NUMBER: _ClassVar[int]
    ARRAY_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    GEOMETRY_FIELD_NUMBER: _ClassVar[int]
    BLACK_LEVEL_FIELD_NUMBER: _ClassVar[int]
    file: bytes
    array: Array
    channels: Channels
    geometry: Geometry
    black_level: float
    def __init__(self, file: _Optional[bytes] = ..., array: _Optional[_Union[Array, _Mapping]] = ..., channels: _Optional[_Union[Channels, _Mapping]] = ..., geometry: _Optional[_Union[Geometry, _Mapping]] = ..., black_level: _Optional[float] = ...) -> None: ...

class Channels(_message.Message):
    __slots__ = ("images",)
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    images: _containers.RepeatedCompositeFieldContainer[Image]
    def __init__(self, images: _Optional[_Iterable[_Union[Image, _Mapping]]] = ...) -> None: ...

class ModelVersion(_message.Message):
    __slots__ = ("name", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("kind", "message")
    KIND_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    kind: str
    message: str
    def __init__(self, kind: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class Tiling(_message.Message):
    __slots__ = ("tile_height", "tile_width", "stride", "blend", "edge", "tta", "whole", "tile_sides", "strides", "preset", "views")
    TILE_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    TILE_WIDTH_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    BLEND_FIELD_NUMBER: _ClassVar[int]
    EDGE_FIELD_NUMBER: _ClassVar[int]
    TTA_FIELD_NUMBER: _ClassVar[int]
    WHOLE_FIELD_NUMBER: _ClassVar[int]
    TILE_SIDES_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    PRESET_FIELD_NUMBER: _ClassVar[int]
    VIEWS_FIELD_NUMBER: _ClassVar[int]
    tile_height: int
    tile_width: int
    stride: int
    blend: Blend
    edge: Edge
    tta: Tta
    whole: bool
    tile_sides: _containers.RepeatedScalarFieldContainer[int]
    strides: _containers.RepeatedScalarFieldContainer[int]
    preset: Preset
    views: int
    def __init__(self, tile_height: _Optional[int] = ..., tile_width: _Optional[int] = ..., stride: _Optional[int] = ..., blend: _Optional[_Union[Blend, str]] = ..., edge: _Optional[_Union[Edge, str]] = ..., tta: _Optional[_Union[Tta, str]] = ..., whole: bool = ..., tile_sides: _Optional[_Iterable[int]] = ..., strides: _Optional[_Iterable[int]] = ..., preset: _Optional[_Union[Preset, str]] = ..., views: _Optional[int] = ...) -> None: ...

class FeatureSettings(_message.Message):
    __slots__ = ("layer", "pooling", "normalize")
    LAYER_FIELD_NUMBER: _ClassVar[int]
    POOLING_FIELD_NUMBER: _ClassVar[int]
    NORMALIZE_FIELD_NUMBER: _ClassVar[int]
    layer: str
    pooling: Pooling
    normalize: bool
    def __init__(self, layer: _Optional[str] = ..., pooling: _Optional[_Union[Pooling, str]] = ..., normalize: bool = ...) -> None: ...
