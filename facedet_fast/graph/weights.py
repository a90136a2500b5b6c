"""The weights file: safetensors, with a JSON header that holds a format version and a checksum."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from facedet_fast.files import replace_file

FORMAT_VERSION = 2
# One JSON entry, because safetensors writes several in a random order.
_HEADER_KEY = "facedet_fast"
# By safetensors' names. NumPy has no bfloat16 and no 8-bit floats.
_DTYPES = ("F16", "F32", "F64", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "BOOL")


class Weights(NamedTuple):
    """A file's contents. `header["version"]` is the format in which it was written."""

    path: Path
    header: dict[str, Any]
    tensors: dict[str, np.ndarray]

    @property
    def architecture(self) -> str:
        return self.header["architecture"]

    def misfit(self, cause: object) -> ValueError:
        """Return the error for a file whose contents contradict its architecture."""
        return ValueError(f"{self.path}: the contents do not fit {self.architecture!r}: {cause}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn the errors of code that interprets the contents into `misfit`."""
        try:
            yield
        except KeyError as error:
            raise self.misfit(f"missing or unusable: {error}") from error
        except (OverflowError, TypeError, ValueError) as error:
            raise self.misfit(error) from error


def write_weights(path: Path, header: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> None:
    """Write `header` as JSON and `tensors` by name. A failure or a kill leaves the earlier file."""
    contiguous = {name: np.asarray(value, order="C") for name, value in tensors.items()}
    fields = json.loads(json.dumps({**header, "version": FORMAT_VERSION}))  # as it will be read
    fields["checksum"] = _checksum(fields, contiguous)
    replace_file(path, safetensors.numpy.save(contiguous, {_HEADER_KEY: json.dumps(fields)}))


def read_file(path: Path) -> Weights:
    """Read a file of this format or of format 1, which has no checksum, as it was written.

    Raises:
        ValueError: naming the file, if it is damaged, foreign, or from a later release.
    """
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header, names = _header(file.metadata() or {}), file.keys()
            for name in names:
                if (dtype := file.get_slice(name).get_dtype()) not in _DTYPES:
                    raise ValueError(f"tensor {name!r} is {dtype}; save it as float16 or float32")
            tensors = {name: file.get_tensor(name) for name in names}
        has_checksum = header["version"] > 1 or "checksum" in header
        if has_checksum and header.get("checksum") != _checksum(header, tensors):
            raise ValueError("damaged or edited: its contents do not match its checksum")
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path}: not a safetensors file ({error})") from error
    except (OverflowError, RecursionError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from error
    return Weights(path, header, tensors)


def _header(metadata: dict[str, str]) -> dict[str, Any]:
    try:
        header = json.loads(metadata[_HEADER_KEY])
        version, _ = header["version"], header["architecture"]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError("not a weights file written by `facedet-fast train`") from error
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"weights format {version!r}, but this release reads up to {FORMAT_VERSION}"
        )
    return header


def _checksum(header: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> int:
    """CRC-32 of the rest of the header, and of each tensor's name, type, shape and bytes."""
    names = sorted(tensors)
    fields = {key: value for key, value in header.items() if key != "checksum"}
    layout = [(name, tensors[name].dtype.str, tensors[name].shape) for name in names]
    checksum = zlib.crc32(json.dumps([fields, layout], sort_keys=True).encode())
    for name in names:
        checksum = zlib.crc32(tensors[name].data, checksum)
    return checksum
