from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class InferRequest(_message.Message):
    __slots__ = ("image", "top_k", "audit")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    AUDIT_FIELD_NUMBER: _ClassVar[int]
    image: bytes
    top_k: int
    audit: bool
    def __init__(self, image: _Optional[bytes] = ..., top_k: _Optional[int] = ..., audit: _Optional[bool] = ...) -> None: ...

class InferResponse(_message.Message):
    __slots__ = ("ticket", "predictions", "models", "timing")
    TICKET_FIELD_NUMBER: _ClassVar[int]
    PREDICTIONS_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    ticket: str
    predictions: _containers.RepeatedCompositeFieldContainer[Prediction]
    models: _containers.RepeatedScalarFieldContainer[str]
    timing: Timing
    def __init__(self, ticket: _Optional[str] = ..., predictions: _Optional[_Iterable[_Union[Prediction, _Mapping]]] = ..., models: _Optional[_Iterable[str]] = ..., timing: _Optional[_Union[Timing, _Mapping]] = ...) -> None: ...

class Prediction(_message.Message):
    __slots__ = ("label", "class_index", "score")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    CLASS_INDEX_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    label: str
    class_index: int
    score: float
    def __init__(self, label: _Optional[str] = ..., class_index: _Optional[int] = ..., score: _Optional[float] = ...) -> None: ...

class Timing(_message.Message):
    __slots__ = ("queue_ms", "decode_ms", "models_ms", "policy_ms")
    QUEUE_MS_FIELD_NUMBER: _ClassVar[int]
    DECODE_MS_FIELD_NUMBER: _ClassVar[int]
    MODELS_MS_FIELD_NUMBER: _ClassVar[int]
    POLICY_MS_FIELD_NUMBER: _ClassVar[int]
    queue_ms: float
    decode_ms: float
    models_ms: float
    policy_ms: float
    def __init__(self, queue_ms: _Optional[float] = ..., decode_ms: _Optional[float] = ..., models_ms: _Optional[float] = ..., policy_ms: _Optional[float] = ...) -> None: ...

class FeedbackRequest(_message.Message):
    __slots__ = ("ticket", "label", "class_index", "correct")
    TICKET_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    CLASS_INDEX_FIELD_NUMBER: _ClassVar[int]
    CORRECT_FIELD_NUMBER: _ClassVar[int]
    ticket: str
    label: str
    class_index: int
    correct: bool
    def __init__(self, ticket: _Optional[str] = ..., label: _Optional[str] = ..., class_index: _Optional[int] = ..., correct: _Optional[bool] = ...) -> None: ...

class FeedbackResponse(_message.Message):
    __slots__ = ("counted",)
    COUNTED_FIELD_NUMBER: _ClassVar[int]
    counted: bool
    def __init__(self, counted: _Optional[bool] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribeResponse(_message.Message):
    __slots__ = ("labels", "upload_side", "max_image_bytes", "max_image_pixels", "formats", "ticket_lifetime_seconds", "version")
    LABELS_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_SIDE_FIELD_NUMBER: _ClassVar[int]
    MAX_IMAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_IMAGE_PIXELS_FIELD_NUMBER: _ClassVar[int]
    FORMATS_FIELD_NUMBER: _ClassVar[int]
    TICKET_LIFETIME_SECONDS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.RepeatedScalarFieldContainer[str]
    upload_side: int
    max_image_bytes: int
    max_image_pixels: int
    formats: _containers.RepeatedScalarFieldContainer[str]
    ticket_lifetime_seconds: int
    version: str
    def __init__(self, labels: _Optional[_Iterable[str]] = ..., upload_side: _Optional[int] = ..., max_image_bytes: _Optional[int] = ..., max_image_pixels: _Optional[int] = ..., formats: _Optional[_Iterable[str]] = ..., ticket_lifetime_seconds: _Optional[int] = ..., version: _Optional[str] = ...) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StatusResponse(_message.Message):
    __slots__ = ("policy", "device", "feedback_count", "feedback_accuracy", "request_count", "mean_cost_ms", "mean_models", "ensemble_cost_ms", "models", "cells", "problems")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    FEEDBACK_COUNT_FIELD_NUMBER: _ClassVar[int]
    FEEDBACK_ACCURACY_FIELD_NUMBER: _ClassVar[int]
    REQUEST_COUNT_FIELD_NUMBER: _ClassVar[int]
    MEAN_COST_MS_FIELD_NUMBER: _ClassVar[int]
    MEAN_MODELS_FIELD_NUMBER: _ClassVar[int]
    ENSEMBLE_COST_MS_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    CELLS_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    policy: str
    device: str
    feedback_count: int
    feedback_accuracy: float
    request_count: int
    mean_cost_ms: float
    mean_models: float
    ensemble_cost_ms: float
    models: _containers.RepeatedCompositeFieldContainer[ModelStatus]
    cells: _containers.RepeatedCompositeFieldContainer[CellStatus]
    problems: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, policy: _Optional[str] = ..., device: _Optional[str] = ..., feedback_count: _Optional[int] = ..., feedback_accuracy: _Optional[float] = ..., request_count: _Optional[int] = ..., mean_cost_ms: _Optional[float] = ..., mean_models: _Optional[float] = ..., ensemble_cost_ms: _Optional[float] = ..., models: _Optional[_Iterable[_Union[ModelStatus, _Mapping]]] = ..., cells: _Optional[_Iterable[_Union[CellStatus, _Mapping]]] = ..., problems: _Optional[_Iterable[str]] = ...) -> None: ...

class ModelStatus(_message.Message):
    __slots__ = ("name", "id", "precision", "stages", "cost_ms", "memory_bytes", "loaded", "benched", "run_count")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    COST_MS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    LOADED_FIELD_NUMBER: _ClassVar[int]
    BENCHED_FIELD_NUMBER: _ClassVar[int]
    RUN_COUNT_FIELD_NUMBER: _ClassVar[int]
    name: str
    id: str
    precision: str
    stages: int
    cost_ms: float
    memory_bytes: int
    loaded: bool
    benched: bool
    run_count: int
    def __init__(self, name: _Optional[str] = ..., id: _Optional[str] = ..., precision: _Optional[str] = ..., stages: _Optional[int] = ..., cost_ms: _Optional[float] = ..., memory_bytes: _Optional[int] = ..., loaded: _Optional[bool] = ..., benched: _Optional[bool] = ..., run_count: _Optional[int] = ...) -> None: ...

class CellStatus(_message.Message):
    __slots__ = ("name", "label_count", "plan", "accuracy")
    class AccuracyEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    LABEL_COUNT_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    ACCURACY_FIELD_NUMBER: _ClassVar[int]
    name: str
    label_count: float
    plan: _containers.RepeatedScalarFieldContainer[str]
    accuracy: _containers.ScalarMap[str, float]
    def __init__(self, name: _Optional[str] = ..., label_count: _Optional[float] = ..., plan: _Optional[_Iterable[str]] = ..., accuracy: _Optional[_Mapping[str, float]] = ...) -> None: ...

class ExplainRequest(_message.Message):
    __slots__ = ("ticket",)
    TICKET_FIELD_NUMBER: _ClassVar[int]
    ticket: str
    def __init__(self, ticket: _Optional[str] = ...) -> None: ...

class ExplainResponse(_message.Message):
    __slots__ = ("issued_unix_seconds", "policy", "cell", "resolution", "brightness", "contrast", "steps", "reason", "answer")
    ISSUED_UNIX_SECONDS_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    CELL_FIELD_NUMBER: _ClassVar[int]
    RESOLUTION_FIELD_NUMBER: _ClassVar[int]
    BRIGHTNESS_FIELD_NUMBER: _ClassVar[int]
    CONTRAST_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    issued_unix_seconds: int
    policy: str
    cell: str
    resolution: float
    brightness: float
    contrast: float
    steps: _containers.RepeatedCompositeFieldContainer[StepReport]
    reason: str
    answer: Prediction
    def __init__(self, issued_unix_seconds: _Optional[int] = ..., policy: _Optional[str] = ..., cell: _Optional[str] = ..., resolution: _Optional[float] = ..., brightness: _Optional[float] = ..., contrast: _Optional[float] = ..., steps: _Optional[_Iterable[_Union[StepReport, _Mapping]]] = ..., reason: _Optional[str] = ..., answer: _Optional[_Union[Prediction, _Mapping]] = ...) -> None: ...

class StepReport(_message.Message):
    __slots__ = ("model", "stage", "predictions")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    PREDICTIONS_FIELD_NUMBER: _ClassVar[int]
    model: str
    stage: int
    predictions: _containers.RepeatedCompositeFieldContainer[Prediction]
    def __init__(self, model: _Optional[str] = ..., stage: _Optional[int] = ..., predictions: _Optional[_Iterable[_Union[Prediction, _Mapping]]] = ...) -> None: ...
