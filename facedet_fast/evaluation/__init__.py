"""How good a detector is, for whom, and where it breaks."""

from facedet_fast.evaluation.coco import coco_ap
from facedet_fast.evaluation.curves import all_point_ap, precision_recall_curve, sampled_ap
from facedet_fast.evaluation.group_file import read_groups
from facedet_fast.evaluation.landmarks import landmark_errors
from facedet_fast.evaluation.matching import pool_detections
from facedet_fast.evaluation.official_lists import read_official_lists
from facedet_fast.evaluation.saved import read_detections
from facedet_fast.evaluation.summary import Evaluation, evaluate
from facedet_fast.evaluation.thresholds import (
    operating_point,
    threshold_for_best_f1,
    threshold_for_precision,
    threshold_for_recall,
)
from facedet_fast.evaluation.wider import AP_THRESHOLD, ap_by_height

__all__ = [
    "AP_THRESHOLD",
    "Evaluation",
    "all_point_ap",
    "ap_by_height",
    "coco_ap",
    "evaluate",
    "landmark_errors",
    "operating_point",
    "pool_detections",
    "precision_recall_curve",
    "read_detections",
    "read_groups",
    "read_official_lists",
    "sampled_ap",
    "threshold_for_best_f1",
    "threshold_for_precision",
    "threshold_for_recall",
]
