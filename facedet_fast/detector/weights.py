"""The detector's weights files and checkpoints: the shipped ones, and those of any format."""

import os
from pathlib import Path

from facedet_fast.detector.migration import from_format_1
from facedet_fast.detector.model import SINGLE_STAGE, SingleStageModel, WindowModel
from facedet_fast.graph.weights import Weights, read_file, write_weights

__all__ = [
    "MODELS",
    "SINGLE_STAGE",
    "Weights",
    "WeightsSource",
    "model_of",
    "read_weights",
    "write_weights",
]

type WeightsSource = str | os.PathLike[str] | None

# The architecture behind each name that users give. Its shipped file is named after it.
MODELS = {"single-stage": SINGLE_STAGE, "window": "window32", "lab": "lab32"}


def read_weights(source: WeightsSource = None, *, checkpoint: bool = False) -> Weights:
    """Read a file, or the shipped weights of one of `MODELS`; by default the single-stage one.

    Args:
        checkpoint: whether the file must be a training checkpoint, or must not be one.

    Raises:
        FileNotFoundError, ValueError: naming the file and what is wrong with it.
    """
    source = "single-stage" if source is None else source
    if isinstance(source, str) and source in MODELS:
        source = Path(__file__).with_name(f"{MODELS[source]}.safetensors")
    path = Path(source)
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such weights file, and not one of {', '.join(MODELS)}")
    weights = read_file(path)
    if weights.architecture not in MODELS.values():
        raise ValueError(
            f"{path}: unknown architecture {weights.architecture!r}; "
            f"this release has {', '.join(MODELS.values())}"
        )
    if checkpoint and "checkpoint" not in weights.header:
        raise ValueError(f"{path}: this is a weights file, not a training checkpoint")
    if not checkpoint and "checkpoint" in weights.header:
        raise ValueError(f"{path}: this is a training checkpoint, not a weights file")
    return from_format_1(weights) if weights.header["version"] == 1 else weights


def model_of(weights: Weights) -> SingleStageModel | WindowModel:
    """Return the model that a file's header describes, or raise a ValueError that names it."""
    with weights.blamed():
        if weights.architecture == SINGLE_STAGE:
            return SingleStageModel.from_header(weights.header)
        return WindowModel.from_header(weights.header)
