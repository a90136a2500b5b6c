from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]
_Axis = tuple[int, int, int, _Array | None]

MAX_BOXES: int

def threads_usable() -> bool: ...
def instruction_sets() -> list[str]: ...
def active_instruction_set() -> str: ...
def activate(name: str, /) -> None: ...
def try_nms(boxes: object, scores: object, iou_threshold: object, /) -> _Array | None: ...
def padded_nms(
    indices: _Array,
    counts: _Array,
    boxes: _Array,
    scores: _Array,
    classes: _Array | None,
    iou_threshold: float,
    score_threshold: float | None,
    threads: int,
    /,
) -> None: ...
def soft_nms(
    boxes: _Array,
    scores: _Array,
    gaussian: bool,
    sigma: float,
    iou_threshold: float,
    score_threshold: float,
    /,
) -> tuple[_Array, _Array]: ...
def try_box_iou(boxes1: object, boxes2: object, threads: int, /) -> _Array | None: ...
def box_iou(
    out: _Array,
    boxes1: _Array,
    boxes2: _Array,
    kind: int,
    aligned: bool,
    eps: float,
    threads: int,
    /,
) -> None: ...
def match_boxes(
    index: _Array, iou: _Array, candidates: _Array, truth: _Array, threads: int, /
) -> None: ...
def conv2d(
    out: _Array,
    input: _Array,
    weight: _Array,
    bias: _Array | None,
    rows: _Axis,
    columns: _Axis,
    activation: int,
    allow_winograd: bool,
    threads: int,
    /,
) -> None: ...
def conv2d_weight_grad(
    out: _Array, input: _Array, grad_output: _Array, rows: _Axis, columns: _Axis, threads: int, /
) -> None: ...
def im2col(out: _Array, input: _Array, rows: _Axis, columns: _Axis, threads: int, /) -> None: ...
def col2im(out: _Array, patches: _Array, rows: _Axis, columns: _Axis, threads: int, /) -> None: ...
def pool2d(
    out: _Array,
    input: _Array,
    row_table: _Array,
    column_table: _Array,
    take_max: bool,
    threads: int,
    /,
) -> None: ...
