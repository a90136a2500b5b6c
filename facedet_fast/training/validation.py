"""Calibrating a single-stage model on the held-out photographs, and measuring it there."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from facedet_fast.detections import Detections
from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.detector.head import Calibration
from facedet_fast.detector.model import SingleStageModel
from facedet_fast.evaluation import AP_THRESHOLD, ap_by_height, landmark_errors
from facedet_fast.training.calibration import calibrate
from facedet_fast.training.scenes import Scene
from facedet_fast.training.task import Trained


def validated(
    model_with: Callable[[Calibration], SingleStageModel],
    usual: Calibration,
    tensors: dict[str, np.ndarray],
    held_out: Sequence[Scene],
) -> Trained:
    """Fit the calibration, from the `usual` one, and the threshold. Measure as the detector runs.

    The merit is the mean AP for faces from 50, 30 and 10 pixels high, less the median landmark
    error if there is one.
    """

    def detect(model: SingleStageModel) -> list[Detections]:
        runner, threads = CpuRunner(model, tensors, "auto"), torch.get_num_threads()
        return [runner.find_faces(one.pixels, 1.0, AP_THRESHOLD, threads) for one in held_out]

    photographs = [scene.photograph for scene in held_out]
    calibration, threshold = calibrate(photographs, detect(model_with(usual)), usual)
    model = replace(model_with(calibration), threshold=threshold)
    found = detect(model)
    levels = [ap for ap in ap_by_height(photographs, found) if not np.isnan(ap)]
    merit = float(np.mean(levels)) if levels else 0.0
    summary = f"AP {merit:.3f}" if levels else "photographs have no face to measure"
    if "landmarks" in model.outputs and len(errors := landmark_errors(photographs, found)):
        merit -= float(np.median(errors))
        summary += f", landmark error {np.median(errors):.3f}"
    return Trained(model, tensors, merit, summary)
