from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[Any]
_Buffer = object  # a NumPy array or a DLPack capsule
_Axis = tuple[int, int, int, _Buffer | None]

MAX_BOXES: int

def instruction_sets() -> list[str]: ...
def active_instruction_set() -> str: ...
def activate(name: str, /) -> None: ...
def readable_buffers(
    torch: object, tensors: tuple[object, ...], /
) -> tuple[_Buffer, ...] | None: ...
def plain_buffers(torch: object, tensors: tuple[object, ...], /) -> tuple[_Buffer, ...] | None: ...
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
    metric: int,
    threads: int,
    /,
) -> None: ...
def merge_boxes(
    boxes: _Buffer,
    scores: _Buffer,
    classes: _Buffer | None,
    iou_threshold: float,
    metric: int,
    weighted: bool,
    /,
) -> tuple[_Array, _Array, _Array]: ...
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
def try_rotated_box_iou(boxes1: object, boxes2: object, threads: int, /) -> _Array | None: ...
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
def rotated_box_iou(
    out: _Buffer, boxes1: _Buffer, boxes2: _Buffer, metric: int, aligned: bool, threads: int, /
) -> None: ...
def rotated_box_iou_grad(
    out: _Buffer,
    grad: _Buffer,
    boxes1: _Buffer,
    boxes2: _Buffer,
    metric: int,
    aligned: bool,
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
    algorithm: int,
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
    algorithm: int,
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
    algorithm: int,
    threads: int,
    /,
) -> None: ...
def try_conv2d_bfloat16(
    out: _Buffer,
    input: _Buffer,
    weight: _Buffer,
    bias: _Buffer | None,
    rows: _Axis,
    columns: _Axis,
    activation: int,
    algorithm: int,
    threads: int,
    /,
) -> bool: ...
def try_conv2d_weight_grad_bfloat16(
    out: _Buffer,
    input: _Buffer,
    grad_output: _Buffer,
    rows: _Axis,
    columns: _Axis,
    algorithm: int,
    threads: int,
    /,
) -> bool: ...
def try_depthwise_input_grad(
    out: _Buffer,
    grad_output: _Buffer,
    weight: _Buffer,
    rows: _Axis,
    columns: _Axis,
    threads: int,
    /,
) -> bool: ...
def try_stem_input_grad(
    out: _Buffer,
    grad_output: _Buffer,
    weight: _Buffer,
    rows: _Axis,
    columns: _Axis,
    threads: int,
    /,
) -> bool: ...
def try_conv2d(
    like: object,
    input: object,
    weight: object,
    bias: object,
    stride: object,
    padding: object,
    dilation: object,
    groups: object,
    activation: int,
    algorithm: int,
    threads: int,
    /,
) -> Any: ...
def try_im2col(
    like: object,
    input: object,
    kernel_size: object,
    dilation: object,
    padding: object,
    stride: object,
    threads: int,
    /,
) -> Any: ...
def try_col2im(
    like: object,
    input: object,
    output_size: object,
    kernel_size: object,
    dilation: object,
    padding: object,
    stride: object,
    threads: int,
    /,
) -> Any: ...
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

_Pair = tuple[int, int]  # for rows, and for columns
_Floats = NDArray[np.float32]

# Layers read earlier ones, by position. `padding` is that before the input.
class Layer:
    @staticmethod
    def input(channels: int) -> Layer: ...
    @staticmethod
    def conv(
        *,
        input: int | None,  # None for the image as RGBX
        channels: int,
        kernel: _Pair,
        stride: _Pair,
        padding: _Pair,
        dilation: _Pair = (1, 1),
        groups: int = 1,
        weight: _Floats | NDArray[np.int8],  # [channels,*kernel,inputs of a group]
        bias: _Floats | None,
        activation: int = 0,
        slope: float = 0.01,
        residual: int | None = None,
        residual_after_activation: bool = False,
        upsample_residual: bool = False,
        scale: _Floats | None = None,  # this and the next two are for int8
        residual_scale: _Floats | None = None,
        factors: NDArray[np.int16] | None = None,  # [runs,channels rounded up to 8,2]
        is_output: bool,
    ) -> Layer: ...
    @staticmethod
    def max_pool(
        *,
        input: int | None,
        channels: int,
        kernel: _Pair,
        stride: _Pair,
        padding: _Pair,
        is_output: bool,
    ) -> Layer: ...
    @staticmethod
    def average_pool(
        *,
        input: int,
        channels: int,
        kernel: _Pair,
        stride: _Pair,
        padding: _Pair,
        count_padding: bool,
        is_output: bool,
    ) -> Layer: ...
    @staticmethod
    def global_average_pool(*, input: int, channels: int, is_output: bool) -> Layer: ...
    @staticmethod
    def affine(
        *,
        input: int,
        channels: int,
        scale: _Floats | None = None,
        bias: _Floats | None = None,
        activation: int = 0,
        slope: float = 0.01,
        residual: int | None = None,
        is_output: bool,
    ) -> Layer: ...
    @staticmethod
    def scale_channels(*, input: int, gate: int, channels: int, is_output: bool) -> Layer: ...
    @staticmethod
    def gather_channels(*, parts: Sequence[tuple[int, int, int]], is_output: bool) -> Layer: ...
    @staticmethod
    def permute_channels(*, input: int, order: NDArray[np.int32], is_output: bool) -> Layer: ...
    @staticmethod
    def upsample(*, input: int, channels: int, factor: _Pair, is_output: bool) -> Layer: ...

class Sizes: ...

class TensorNetwork:
    def __init__(self, *, layers: Sequence[Layer]) -> None: ...
    def sizes(self, *, rows: Sequence[int], columns: Sequence[int]) -> Sizes: ...
    def run(
        self, inputs: Sequence[object], outputs: Sequence[object], sizes: Sizes, threads: int, /
    ) -> None: ...

class Level:
    def __init__(
        self,
        *,
        rows: int,
        columns: int,
        step: float,
        layer_rows: Sequence[int],
        layer_columns: Sequence[int],
    ) -> None: ...

class Network:
    def __init__(
        self,
        *,
        layers: Sequence[Layer],
        sum_bits: int,
        input_scale: float,
        input_offset: float,
    ) -> None: ...
    def outputs(
        self, image: _Array, levels: tuple[Level, ...], band_pixels: int, threads: int, /
    ) -> list[_Array]: ...
    def seconds(
        self, image: _Array, levels: tuple[Level, ...], band_pixels: int, threads: int, /
    ) -> list[float]: ...
    def region_outputs(
        self, image: _Array, regions: _Array, level: Level, threads: int, /
    ) -> _Array: ...

def regions_around(boxes: _Array, zoom: float, /) -> _Array: ...
def cut_regions(image: _Array, regions: _Array, side: int, /) -> _Array: ...
def resample(image: _Array, level: tuple[int, int, float], threads: int, /) -> _Array: ...
def align_faces(
    image: _Array, landmarks: _Array, template: _Array, size: int, threads: int, /
) -> _Array: ...
def sums_bytes_in(bits: int, /) -> bool: ...

class Decoding:
    PLAIN: ClassVar[Decoding]
    BOX_X: ClassVar[Decoding]
    BOX_Y: ClassVar[Decoding]

class HeadGeometry:
    stride: float
    centre: float
    lowest: float
    highest: float
    def __init__(
        self, *, stride: float, centre: float, unit_side: float, lowest: float, highest: float
    ) -> None: ...

_Faces = tuple[_Array, _Array, _Array]  # boxes [K,4], scores [K] and extras [K,E]

class Blend:
    def __init__(
        self,
        *,
        logit_share: float,
        box_share: float,
        candidate_share: float,
        small_face: float,
        least_extra_share: float,
    ) -> None: ...

class Decoder:
    def __init__(
        self, *, logit_gain: float, logit_shift: float, extras: Sequence[Decoding]
    ) -> None: ...
    def decode(
        self,
        heads: list[_Array],
        geometry: Sequence[HeadGeometry],
        width: float,
        height: float,
        threshold: float,
        /,
    ) -> _Faces: ...
    def refine(
        self,
        boxes: _Array,
        scores: _Array,
        extras: _Array,
        regions: _Array,
        outputs: _Array,
        counts: list[int],
        blend: Blend,
        width: float,
        height: float,
        threshold: float,
        /,
    ) -> tuple[_Faces, list[int]]: ...
    def detect(
        self,
        network: Network,
        image: _Array,
        levels: tuple[Level, ...],
        geometry: Sequence[HeadGeometry],
        threshold: float,
        band_pixels: int,
        threads: int,
        /,
    ) -> _Faces: ...
