"""Weights files: safetensors that name their format version and architecture."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy

WeightsSource: TypeAlias = str | os.PathLike[str] | None

FORMAT_VERSION = 1
SINGLE_STAGE = "single_stage"
# The architecture behind each name that users give. Its shipped file is named after it.
MODELS = {"single-stage": SINGLE_STAGE, "window": "window32", "lab": "lab32"}
# One JSON entry, because safetensors writes several in a random order.
_HEADER_KEY = "facedet_fast"


class Weights(NamedTuple):
    path: Path
    header: dict[str, Any]
    tensors: dict[str, np.ndarray]

    @property
    def architecture(self) -> str:
        return self.header["architecture"]

    def misfit(self, cause: object) -> ValueError:
        """Return the error for a file whose contents contradict its architecture."""
        return ValueError(f"{self.path}: the tensors do not fit {self.architecture!r}: {cause}")


def write_weights(path: Path, header: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> None:
    """Write a file atomically: a run that is killed leaves the previous one whole."""
    metadata = {_HEADER_KEY: json.dumps({"version": FORMAT_VERSION, **header})}
    contiguous = {name: np.asarray(value, order="C") for name, value in tensors.items()}
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(safetensors.numpy.save(contiguous, metadata))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_weights(source: WeightsSource = None, *, checkpoint: bool = False) -> Weights:
    """Read a file, or the shipped weights of one of `MODELS`; by default the single-stage one."""
    source = "single-stage" if source is None else source
    if isinstance(source, str) and source in MODELS:
        source = Path(__file__).with_name(f"{MODELS[source]}.safetensors")
    path = Path(source)
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such weights file, and not one of {', '.join(MODELS)}")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header = _header(path, file.metadata() or {})
            if ("checkpoint" in header) != checkpoint:
                kinds = "a training checkpoint", "a weights file"
                raise ValueError(
                    f"{path}: this is {kinds[checkpoint]}, not {kinds[not checkpoint]}"
                )
            return Weights(path, header, {name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path}: not a safetensors file ({error})") from error


def _header(path: Path, metadata: dict[str, str]) -> dict[str, Any]:
    try:
        header = json.loads(metadata[_HEADER_KEY])
        version, architecture = header["version"], header["architecture"]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: not a weights file written by `facedet-fast train`") from error
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path}: weights format {version}, but this release reads format {FORMAT_VERSION}"
        )
    if architecture not in MODELS.values():
        raise ValueError(
            f"{path}: unknown architecture {architecture!r}; "
            f"this release has {', '.join(MODELS.values())}"
        )
    return header
