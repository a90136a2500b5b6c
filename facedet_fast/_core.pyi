from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]
_Buffer = object  # a NumPy array or a DLPack capsule
_Axis = tuple[int, int, int, _Buffer | None]

MAX_BOXES: int

def instruction_sets() -> list[str]: ...
def active_instruction_set() -> str: ...
def activate(name: str, /) -> None: ...
def try_nms(
    boxes: object, scores: object, iou_threshold: object, threads: int, /
) -> _Array | None: ...
def padded_nms(
    indices: _Buffer,
    counts: _Buffer,
    boxes: _Buffer,
    scores: _Buffer,
    classes: _Buffer | None,
    iou_threshold: float,
    score_threshold: float | None,
    threads: int,
    /,
) -> None: ...
def soft_nms(
    boxes: _Buffer,
    scores: _Buffer,
    gaussian: bool,
    sigma: float,
    iou_threshold: float,
    score_threshold: float,
    /,
) -> tuple[_Array, _Array]: ...
def try_box_iou(boxes1: object, boxes2: object, threads: int, /) -> _Array | None: ...
def box_iou(
    out: _Buffer,
    boxes1: _Buffer,
    boxes2: _Buffer,
    kind: int,
    aligned: bool,
    eps: float,
    threads: int,
    /,
) -> None: ...
def box_iou_grad(
    out: _Buffer,
    grad: _Buffer,
    boxes1: _Buffer,
    boxes2: _Buffer,
    kind: int,
    aligned: bool,
    eps: float,
    threads: int,
    /,
) -> None: ...
def match_boxes(
    index: _Buffer, iou: _Buffer, candidates: _Buffer, truth: _Buffer, threads: int, /
) -> None: ...
def conv2d(
    out: _Buffer,
    input: _Buffer,
    weight: _Buffer,
    bias: _Buffer | None,
    rows: _Axis,
    columns: _Axis,
    activation: int,
    allow_winograd: bool,
    threads: int,
    /,
) -> None: ...
def conv2d_half(
    out: _Buffer,
    input: _Buffer,
    weight: _Buffer,
    bias: _Buffer | None,
    rows: _Axis,
    columns: _Axis,
    activation: int,
    allow_winograd: bool,
    threads: int,
    is_bfloat: bool,
    /,
) -> None: ...
def try_box_convert(boxes: object, source: int, target: int, threads: int, /) -> _Array | None: ...
def conv2d_weight_grad(
    out: _Buffer,
    input: _Buffer,
    grad_output: _Buffer,
    rows: _Axis,
    columns: _Axis,
    allow_winograd: bool,
    threads: int,
    /,
) -> None: ...
def im2col(out: _Buffer, input: _Buffer, rows: _Axis, columns: _Axis, threads: int, /) -> None: ...
def col2im(
    out: _Buffer, patches: _Buffer, rows: _Axis, columns: _Axis, threads: int, /
) -> None: ...
def pool2d(
    out: _Buffer,
    input: _Buffer,
    row_table: _Buffer,
    column_table: _Buffer,
    take_max: bool,
    threads: int,
    /,
) -> None: ...

class Network:
    def __init__(
        self, layers: tuple[tuple, ...], sum_bits: int, input_scale: float, input_offset: float, /
    ) -> None: ...
    def heads(
        self, image: _Array, levels: tuple, band_pixels: int, threads: int, /
    ) -> list[_Array]: ...
    def seconds(
        self, image: _Array, levels: tuple, band_pixels: int, threads: int, /
    ) -> list[float]: ...
    def detect(
        self,
        image: _Array,
        levels: tuple,
        geometry: _Array,
        threshold: float,
        band_pixels: int,
        threads: int,
        /,
    ) -> tuple[_Array, _Array]: ...

def resample(image: _Array, level: tuple[int, int, float], threads: int, /) -> _Array: ...
def find_faces(
    heads: list[_Array], geometry: _Array, width: float, height: float, threshold: float, /
) -> tuple[_Array, _Array]: ...
def sums_bytes_in(bits: int, /) -> bool: ...
