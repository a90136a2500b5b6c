"""Success rates with confidence intervals, and the gaps between those of several groups."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

RELIABLE_SAMPLES = 200
LARGE_GAP = 0.05
LARGE_ERROR_RATIO = 3
_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class GroupRate:
    """One group's share of successes, beside the other groups'. NaN is undefined."""

    samples: int
    errors: int
    value: float
    interval: tuple[float, float]  # 95%
    gap: float  # to the rate of all the groups together
    error_ratio: float  # to the error rate of the best other group
    unreliable: bool
    flagged: bool


def confidence_interval(correct: np.ndarray, photographs: np.ndarray) -> tuple[float, float]:
    """The 95% interval for the mean of the mask `correct`, given each sample's photograph.

    The faces of one photograph are found or missed together. So this is Wilson's interval for the
    number of independent samples that would vary as much as the photographs do.
    """
    if not len(correct):
        return math.nan, math.nan
    samples, rate = float(len(correct)), float(correct.mean())
    residuals = np.bincount(np.unique(photographs, return_inverse=True)[1], correct - rate)
    if 0 < rate < 1 and len(residuals) > 1:
        spread = float(np.square(residuals).sum()) * len(residuals) / (len(residuals) - 1)
        samples /= max(1, spread / (samples * rate * (1 - rate)))
    centre = rate * samples + _Z**2 / 2
    margin = _Z * math.sqrt(samples * rate * (1 - rate) + _Z**2 / 4)
    return max(0, centre - margin) / (samples + _Z**2), min(
        1, (centre + margin) / (samples + _Z**2)
    )


def compare_rates(
    correct: np.ndarray, photographs: np.ndarray, members: list[np.ndarray]
) -> list[GroupRate]:
    """The rate of each group, whose `members` are indices into the other two arrays."""
    samples = np.array([len(indices) for indices in members], int)
    errors = samples - np.array([correct[indices].sum() for indices in members], int)
    overall = 1 - int(errors.sum()) / max(int(samples.sum()), 1)
    rates = []
    for group, indices in enumerate(members):
        size, wrong = int(samples[group]), int(errors[group])
        value = (size - wrong) / size if size else math.nan
        ratio = (1 - value) / _best_other_error_rate(samples, errors, group)
        # Rounded, or 0.95 - 0.9 would fall short of 0.05.
        gap, ratio = round(value - overall, 12), round(ratio, 12)
        interval = confidence_interval(correct[indices], photographs[indices])
        flagged = abs(gap) >= LARGE_GAP or ratio >= LARGE_ERROR_RATIO
        rates.append(
            GroupRate(size, wrong, value, interval, gap, ratio, size < RELIABLE_SAMPLES, flagged)
        )
    return rates


def _best_other_error_rate(samples: np.ndarray, errors: np.ndarray, group: int) -> float:
    """The lowest among reliable groups, or else that of the rest together. No error counts as one.

    A handful of lucky samples must not make a large group look bad.
    """
    own, samples, errors = samples[group], np.delete(samples, group), np.delete(errors, group)
    if (reliable := samples >= RELIABLE_SAMPLES).any():
        return float((errors.clip(min=1)[reliable] / samples[reliable]).min())
    rest = int(samples.sum())
    if rest == 0 or rest < RELIABLE_SAMPLES <= own:
        return math.nan
    return max(int(errors.sum()), 1) / rest
