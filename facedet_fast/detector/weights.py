"""Weights files: safetensors that name their format version and architecture."""

import json
import os
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import nn

from facedet_fast.detector.networks import ARCHITECTURES

SHIPPED_WEIGHTS = Path(__file__).with_name("window32.safetensors")
FORMAT_VERSION = 1
# One JSON entry, because safetensors writes several in a random order.
_HEADER_KEY = "facedet_fast"


def save_weights(network: nn.Module, architecture: str, path: str | os.PathLike[str]) -> None:
    """Write `network` to `path`. A run that is killed leaves the previous file whole."""
    path = Path(path)
    tensors = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    header = json.dumps({"version": FORMAT_VERSION, "architecture": architecture})
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(safetensors.torch.save(tensors, {_HEADER_KEY: header}))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load_network(path: str | os.PathLike[str] | None = None) -> nn.Module:
    """Return the network stored at `path`, or the shipped one, in eval mode."""
    path = SHIPPED_WEIGHTS if path is None else Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such weights file")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            architecture = _architecture(path, file.metadata() or {})
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path}: not a safetensors file ({error})") from error
    # Initialising a network draws random numbers, which would disturb the caller's seeded run.
    with torch.random.fork_rng(devices=[]):
        network = ARCHITECTURES[architecture]()
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise ValueError(f"{path}: the tensors do not fit {architecture!r}: {error}") from error
    return network.eval()


def _architecture(path: Path, metadata: dict[str, str]) -> str:
    try:
        header = json.loads(metadata[_HEADER_KEY])
        version, architecture = header["version"], str(header["architecture"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: not a weights file written by `facedet-fast train`") from error
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path}: weights format {version}, but this release reads format {FORMAT_VERSION}"
        )
    if architecture not in ARCHITECTURES:
        raise ValueError(
            f"{path}: unknown architecture {architecture!r}; "
            f"this release has {', '.join(ARCHITECTURES)}"
        )
    return architecture
