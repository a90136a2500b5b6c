"""What a head's channels mean, and the compiled decoder that turns them into faces."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facedet_fast import _core
from facedet_fast.detections import Detections
from facedet_fast.ops.checks import check_choice

# Every head starts with these: a logit, the offset of the box's centre in strides, and the
# logarithm of each of its sides in BOX_STRIDES strides.
BASIC_OUTPUTS = ("score", "box")
BASIC_CHANNELS = 5
BOX_STRIDES = 3
LANDMARK_OUTPUTS = (*BASIC_OUTPUTS, "landmarks")

# As in `csrc/detector/faces.cpp`. NMS at the first IoU picks the leaders. A leader's voters overlap
# it by more than the second, and have over that share of its score.
SAME_FACE_IOU, VOTING_IOU, VOTER_SHARE = 0.35, 0.5, 0.5


class ExtraOutput(NamedTuple):
    """An output that may follow the box. A face's is the mean of its voters', as its box is."""

    shape: tuple[int, ...]  # for one face
    decodings: tuple[_core.Decoding, ...]  # for each channel
    initial: tuple[float, ...]  # what each channel gives before it is trained


# By their names in a weights file and in `Detections`.
EXTRA_OUTPUTS = {
    # Each point is the box's centre + (x * its width, y * its height), before the box is clipped.
    "landmarks": ExtraOutput(
        shape=(5, 2),
        decodings=(_core.Decoding.BOX_X, _core.Decoding.BOX_Y) * 5,
        # The mean face of WIDER's training labels, made symmetrical.
        initial=(-0.19, -0.125, 0.19, -0.125, 0.0, 0.065, -0.15, 0.24, 0.15, 0.24),
    ),
}


def channels_of(outputs: Sequence[str]) -> dict[str, slice]:
    """Return the channels of each output, in a head that gives `outputs`.

    Raises:
        ValueError: they are not `BASIC_OUTPUTS` and then some of `EXTRA_OUTPUTS`, each once.
    """
    channels, start = {"score": slice(0, 1), "box": slice(1, BASIC_CHANNELS)}, BASIC_CHANNELS
    for name in outputs[len(BASIC_OUTPUTS) :]:
        check_choice("an extra output", name, EXTRA_OUTPUTS)
        channels[name] = slice(start, start + len(EXTRA_OUTPUTS[name].decodings))
        start = channels[name].stop
    if list(outputs) != list(channels):
        raise ValueError(f"outputs must start with {BASIC_OUTPUTS} and not repeat, got {outputs!r}")
    return channels


def extra_columns(outputs: Sequence[str]) -> dict[str, slice]:
    """As `channels_of` for the extra outputs alone, counted from the first of them."""
    return {
        name: slice(channels.start - BASIC_CHANNELS, channels.stop - BASIC_CHANNELS)
        for name, channels in channels_of(outputs).items()
        if name in EXTRA_OUTPUTS
    }


def decodings_of(outputs: Sequence[str]) -> dict[int, _core.Decoding]:
    """Return how each extra channel is decoded, by its number in a head that gives `outputs`."""
    names = outputs[len(BASIC_OUTPUTS) :]
    decodings = (one for name in names for one in EXTRA_OUTPUTS[name].decodings)
    return dict(enumerate(decodings, BASIC_CHANNELS))


def channel_count(outputs: Sequence[str]) -> int:
    """Return the width of a head that gives `outputs`."""
    return channels_of(outputs)[outputs[-1]].stop


class Calibration(NamedTuple):
    """A score is `sigmoid(gain * logit + shift)`: near the share of such boxes that are faces."""

    gain: float
    shift: float

    def lowest_voting_logit(self, threshold: float) -> float:
        """Return the logit under which a cell has no part in any face above `threshold`."""
        score = max(VOTER_SHARE * threshold, 1e-30)
        return (math.log(score / (1 - score)) - self.shift) / self.gain


class Decoder:
    """Holds the compiled threshold, decoding, NMS and vote for one model, as `native`."""

    def __init__(self, outputs: tuple[str, ...], calibration: Calibration) -> None:
        self._columns = extra_columns(outputs)
        self.native = _core.Decoder(
            logit_gain=calibration.gain,
            logit_shift=calibration.shift,
            extras=list(decodings_of(outputs).values()),
        )

    def detections(self, boxes: np.ndarray, scores: np.ndarray, extras: np.ndarray) -> Detections:
        """Name the results of `native`."""
        named = {
            name: np.ascontiguousarray(extras[:, columns]).reshape(-1, *EXTRA_OUTPUTS[name].shape)
            for name, columns in self._columns.items()
        }
        return Detections(boxes, scores, **named)

    def extras_of(self, faces: Detections) -> np.ndarray:
        """Undo `detections` for the extras."""
        parts = [np.empty((len(faces), 0), np.float32)]
        for name, columns in self._columns.items():
            parts.append(getattr(faces, name).reshape(-1, columns.stop - columns.start))
        return np.concatenate(parts, axis=1)
