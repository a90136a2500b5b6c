"""Fitting what a score means, and the default threshold, to the held-out photographs."""

from collections.abc import Sequence

import numpy as np

from facedet_fast.datasets import Photograph
from facedet_fast.detections import Detections
from facedet_fast.detector.head import Calibration
from facedet_fast.evaluation import pool_detections, threshold_for_best_f1
from facedet_fast.evaluation.curves import Curve, pooled_curve
from facedet_fast.evaluation.matching import judge, nearest_faces

# Where the fit starts, and stays near while the photographs say little. The loss inflates doubtful
# logits in much the same way for every network.
USUAL_CALIBRATION = Calibration(2.5, -1.25)
# The inverse variance of that belief: a standard deviation of 0.5 in the gain and in the shift.
_PRIOR_PRECISION = 4.0
# The highest is the usual one: a steeper map would push doubtful faces under the lowest score that
# AP counts, and so lose them.
_LOWEST_GAIN = 0.5
_NEWTON_STEPS, _LONGEST_STEP = 100, 0.5  # a longer one can overshoot
# The threshold is as if this many more faces had been held out, and had asked for even odds.
_PRIOR_FACES, _EVEN_ODDS = 100, 0.5
# A weak model's best F1 lies at scores so low that most of its boxes would be false.
_LOWEST_THRESHOLD = 0.3


def calibrate(
    photographs: Sequence[Photograph],
    detections: Sequence[Detections],
    usual: Calibration = USUAL_CALIBRATION,
) -> tuple[Calibration, float]:
    """Return a calibration and a threshold, from `detections` scored by `usual`.

    A calibrated score is the share of such boxes that are faces. The threshold is the one that
    maximises F1: for calibrated scores that is half the best F1, which is far steadier than the
    place of the peak.
    """
    pool = pool_detections(photographs, detections)
    counted = ~pool.ignored
    curve = pooled_curve(pool, judge(nearest_faces(pool), counted), counted)
    best = threshold_for_best_f1(curve)
    fitted = max(best.f1 / 2 if best else 0.0, _LOWEST_THRESHOLD)
    threshold = (curve.faces * fitted + _PRIOR_FACES * _EVEN_ODDS) / (curve.faces + _PRIOR_FACES)
    return _logistic_fit(curve, usual), round(threshold, 2)


def _logistic_fit(curve: Curve, usual: Calibration) -> Calibration:
    """Platt scaling, with a Gaussian prior and a bounded gain."""
    prior = np.array(usual)
    scores = curve.scores.clip(1e-7, 1 - 1e-7)
    logits = (np.log(scores / (1 - scores)) - usual.shift) / usual.gain
    inputs, is_hit = np.stack([logits, np.ones_like(logits)]), np.diff(curve.hits, prepend=0)
    fit = prior.copy()
    for _ in range(_NEWTON_STEPS):
        chances = (1 + np.tanh(fit @ inputs / 2)) / 2
        gradient = inputs @ (chances - is_hit) + _PRIOR_PRECISION * (fit - prior)
        hessian = inputs * chances * (1 - chances) @ inputs.T + _PRIOR_PRECISION * np.eye(2)
        step = np.linalg.solve(hessian, gradient)
        bounded_gain = np.clip(fit[0] - step[0], _LOWEST_GAIN, usual.gain)
        if bounded_gain != fit[0] - step[0]:  # take the best shift for the gain at its bound
            step[0] = fit[0] - bounded_gain
            step[1] = (gradient[1] - hessian[1, 0] * step[0]) / hessian[1, 1]
        fit -= step / max(np.linalg.norm(step) / _LONGEST_STEP, 1)
    return Calibration(*fit.round(3).tolist())
