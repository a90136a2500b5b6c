"""An evaluation in words and tables, for the terminal and the page alike."""

import math
from collections.abc import Sequence

from facedet_fast.evaluation.coco import MAX_DETECTIONS
from facedet_fast.evaluation.groups import Group
from facedet_fast.evaluation.rates import (
    LARGE_ERROR_RATIO,
    LARGE_GAP,
    RELIABLE_SAMPLES,
    GroupRate,
)
from facedet_fast.evaluation.summary import Evaluation
from facedet_fast.evaluation.thresholds import OperatingPoint
from facedet_fast.reports.page import Block, Heading, Table


def overview(result: Evaluation) -> list[Block]:
    """What was scored, the operating points, AP and the landmark error."""
    blocks: list[Block] = [
        f"Photographs: {result.photographs:,} ({result.photographs_without_detections:,} without "
        f"detections). Faces: {result.faces:,} ({result.ignored_faces:,} more are ignored). "
        f"Detections: {result.detections:,}.",
        Heading("Operating points, at an IoU of 0.5"),
        Table(
            ["Point", "Threshold", "Precision", "Recall", "F1", "Hits", "Misses", "False alarms"],
            [[name, *_point_cells(point)] for name, point in named_points(result).items()],
        ),
    ]
    if result.threshold is None:
        blocks.append("Every saved detection counts. Pass --threshold to report at another point.")
    floor = (
        "" if result.lowest_score is None else f", with scores down to {result.lowest_score:.3g}"
    )
    ap_table = Table(["Convention", "Faces and IoU", "AP"], _ap_rows(result), (0, 1))
    return [*blocks, Heading(f"Average precision{floor}"), ap_table, *_landmark_table(result)]


def _landmark_table(result: Evaluation) -> list[Block]:
    if not (error := result.landmarks):
        return []
    counts = f"{error.labelled_faces:,}", f"{error.measured_faces:,}"
    return [
        Heading("Landmark error at the reported point, over the distance between the eyes"),
        Table(
            ["Faces with points", "Detected", "Median", "Mean"],
            [[*counts, _number(error.median), _number(error.mean)]],
            (),
        ),
    ]


def named_points(result: Evaluation) -> dict[str, OperatingPoint | None]:
    """The reported operating point, then those for each aim."""
    aims = result.thresholds
    return {
        "Reported": result,
        "Best F1": aims.best_f1,
        f"Precision {aims.requested_precision:g}": aims.for_precision,
        f"Recall {aims.requested_recall:g}": aims.for_recall,
    }


def named_groups(result: Evaluation) -> list[tuple[str, list[Group]]]:
    """The groups by size, then those of each attribute."""
    named = [("face height in pixels", result.by_height), *result.groups.items()]
    return [(attribute, groups) for attribute, groups in named if groups]


def group_tables(result: Evaluation) -> list[Block]:
    """Recall for every grouping, and precision for those of whole photographs."""
    blocks: list[Block] = [
        Heading("Groups, at the reported point"),
        f"Gap is to all the groups of a table together. Flags: low or high is a gap of {LARGE_GAP} "
        f"or more; a ratio is {LARGE_ERROR_RATIO}x or more the error rate of the best other group; "
        f"unreliable is under {RELIABLE_SAMPLES} samples. Height is the median, in pixels.",
    ]
    rest = "95% interval", "Gap", "Flags"
    for attribute, groups in named_groups(result):
        rows = [[one.name, _number(one.median_height, 0), *_cells(one.recall)] for one in groups]
        headings = ["Group", "Height", "Faces", "Recall", *rest]
        blocks += [Heading(f"Recall by {attribute}"), Table(headings, rows, (0, 6))]
        if rows := [[one.name, *_cells(one.precision)] for one in groups if one.precision]:
            headings = ["Group", "Detections", "Precision", *rest]
            blocks += [Heading(f"Precision by {attribute}"), Table(headings, rows, (0, 5))]
    return blocks if len(blocks) > 2 else []


def _ap_rows(result: Evaluation) -> list[Sequence[str]]:
    ap, coco = result.ap, f"COCO 101-point, top {MAX_DETECTIONS}"
    rows = [
        *(("WIDER, official lists", level, value) for level, value in (ap.wider or {}).items()),
        *(
            ("WIDER's protocol, by height", f"{height} px and up", value)
            for height, value in ap.by_min_height.items()
        ),
        ("VOC 11-point", "all, IoU 0.5", ap.voc_11_point),
        ("VOC all-point", "all, IoU 0.5", ap.all_point),
        (coco, "all, IoU 0.5 to 0.95", ap.coco["ap"]),
        (coco, "all, IoU 0.5", ap.coco["ap50"]),
        (coco, "all, IoU 0.75", ap.coco["ap75"]),
        *(
            (coco, f"{size}, IoU 0.5 to 0.95", ap.coco[size])
            for size in ("small", "medium", "large")
        ),
    ]
    return [(convention, faces, _number(value)) for convention, faces, value in rows]


def _point_cells(point: OperatingPoint | None) -> list[str]:
    if point is None:
        return ["not reached", *[""] * 6]
    return [
        "any" if point.threshold is None else str(point.threshold),
        *map(_number, (point.precision, point.recall, point.f1)),
        *(f"{count:,}" for count in (point.hits, point.misses, point.false_alarms)),
    ]


def _cells(rate: GroupRate) -> list[str]:
    flags = {
        "low": rate.gap <= -LARGE_GAP,
        "high": rate.gap >= LARGE_GAP,
        f"{rate.error_ratio:.1f}x": rate.error_ratio >= LARGE_ERROR_RATIO,
        "unreliable": rate.unreliable,
    }
    return [
        f"{rate.samples:,}",
        _number(rate.value),
        "{:.2f} to {:.2f}".format(*rate.interval) if rate.samples else "-",
        f"{rate.gap:+.3f}" if rate.samples else "-",
        ", ".join(flag for flag, raised in flags.items() if raised),
    ]


def _number(value: float, digits: int = 3) -> str:
    return "-" if math.isnan(value) else f"{value:.{digits}f}"
