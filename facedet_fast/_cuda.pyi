def workspace_bytes(images: int, size: int, /) -> int: ...
def is_usable() -> bool: ...
def read_count(count: int, stream: int, /) -> int: ...
def padded_nms(
    boxes: int,
    double_boxes: bool,
    scores: int,
    double_scores: bool,
    idxs: int,
    images: int,
    size: int,
    iou_threshold: float,
    score_threshold: float | None,
    max_output: int,
    indices: int,
    counts: int,
    workspace: int,
    stream: int,
    /,
) -> None: ...
