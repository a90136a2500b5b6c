"""Random changes of colour, as matrices that `warp` applies."""

import numpy as np

SAME_COLOUR = np.eye(3, 4, dtype=np.float32)
_LUMA = np.array([0.3, 0.59, 0.11])
_HAZY_SHARE, _OVEREXPOSED_SHARE = 0.1, 0.08


def random_colours(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return float32 [count,3,4]: changes of saturation, tint, contrast and light."""
    saturation = rng.uniform(0.5, 1.5, (count, 1, 1)) * (rng.random((count, 1, 1)) > 0.12)
    # A few are strong, like stage lighting or a view through water.
    tint = np.where(rng.random((count, 1, 1)) < 0.15, 0.25, 0.06)
    gains = np.exp(rng.uniform(-0.6, 0.35, (count, 1, 1)) + tint * rng.normal(size=(count, 3, 1)))
    mixing = gains * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
    # From a change of exposure, which keeps black, to one of contrast, which keeps grey.
    pivots = rng.uniform(0, 128, (count, 1, 1))
    offsets = pivots * (1 - gains) + rng.uniform(-15, 15, (count, 1, 1))
    # Without these, faces in deep shade are the largest group of misses.
    shade = np.exp(rng.uniform(-2, -0.5, (count, 1, 1)) * (rng.random((count, 1, 1)) < 0.1))
    changes = shade * np.concatenate([mixing, offsets], axis=2)
    light = rng.random(count)
    hazy, overexposed = light < _HAZY_SHARE, light > 1 - _OVEREXPOSED_SHARE
    changes[hazy] = _hazes(rng, int(hazy.sum()))
    changes[overexposed] = SAME_COLOUR * rng.uniform(1.4, 2.6, (overexposed.sum(), 1, 1))
    return changes.astype(np.float32)


def _hazes(rng: np.random.Generator, count: int) -> np.ndarray:
    """Blends with a flat veil, which leave an eighth to a half of the contrast."""
    contrast = np.exp(rng.uniform(-2.1, -0.7, (count, 1, 1)))
    veil = rng.uniform(90, 230, (count, 1, 1)) + rng.normal(0, 6, (count, 3, 1))
    return np.concatenate([contrast * np.eye(3), (1 - contrast) * veil], axis=2)
