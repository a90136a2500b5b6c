"""What this machine and installation can run, and why not the rest."""

import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path

from facedet_fast.graph.cpu import INT8_NEEDS, byte_sum_bits
from facedet_fast.ops.runtime import get_instruction_set, get_num_threads, instruction_sets

_DISTRIBUTIONS = (
    *("facedet_fast", "torch", "triton", "numpy", "numba", "pillow", "torchvision"),
    *("opencv-python", "opencv-python-headless", "powerboxes", "lsnms", "cython_bbox"),
)
_X86_NEEDS = {"avx512": "AVX-512 F, DQ, BW and VL", "avx2": "AVX2, FMA, BMI and BMI2"}


@dataclass(frozen=True)
class Feature:
    available: bool
    detail: str  # what it is, or why it is not available


@dataclass(frozen=True)
class Machine:
    system: str
    cpu: str
    logical_cpus: int | None
    gpus: list[str]
    threads: int
    instruction_set: str  # the one in use
    backends: dict[str, Feature]
    instruction_sets: dict[str, Feature]
    precisions: dict[str, Feature]  # of `Detector`
    versions: dict[str, str]  # of those that are installed


def describe_machine() -> Machine:
    no_torch = _why_no_torch()
    no_gpu = no_torch or _why_no_gpu()
    no_triton = no_gpu + _why_no_triton(load=not no_gpu)
    return Machine(
        system=platform.platform(),
        cpu=_cpu_name(),
        logical_cpus=os.cpu_count(),
        gpus=[] if no_gpu else _gpu_names(),
        threads=get_num_threads(),
        instruction_set=get_instruction_set(),
        backends={
            "cpu": _feature("C++ kernels for every op"),
            "triton": _feature("GPU kernels for every op but soft_nms", *no_triton),
            "cuda": _feature("CUDA C++ NMS", *no_gpu, *_why_no_cuda_module()),
            "reference": _feature("the naive PyTorch versions", *no_torch),
        },
        instruction_sets={name: _instruction_set(name) for name in (*_X86_NEEDS, "baseline")},
        precisions={
            "int8": _feature("the detector's default on the CPU", *_why_no_int8()),
            "float16": _feature("the detector's default on a GPU", *no_triton),
            "float32": _feature("on every device"),
        },
        versions=_versions() | ({} if no_torch else _cuda_version()),
    )


def _feature(purpose: str, *obstacles: str) -> Feature:
    return Feature(not obstacles, "; ".join(obstacles) or purpose)


def _instruction_set(name: str) -> Feature:
    if name == get_instruction_set():
        return Feature(True, "in use")
    if name in instruction_sets():
        return Feature(True, f"FACEDET_FAST_ISA={name} chooses it")
    return Feature(False, f"needs an x86-64 CPU with {_X86_NEEDS[name]}")


def _why_no_torch() -> list[str]:
    return ["torch is not installed"] if find_spec("torch") is None else []


def _gpu_names() -> list[str]:
    import torch

    return [*map(torch.cuda.get_device_name, range(torch.cuda.device_count()))]


def _why_no_gpu() -> list[str]:
    import torch

    if not torch.backends.cuda.is_built():
        return [f"torch {torch.__version__} was built without CUDA"]
    if torch.cuda.is_available():
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [f"torch finds no CUDA device, with CUDA_VISIBLE_DEVICES={visible!r}"]
    return ["torch finds no CUDA device or driver"]


def _why_no_triton(load: bool) -> list[str]:
    if find_spec("triton") is None:
        return ["Triton is not installed"]
    return _why_not_importable("triton") if load else []


def _why_no_cuda_module() -> list[str]:
    if find_spec("facedet_fast._cuda") is None:
        return ["facedet_fast._cuda was not built: reinstall with nvcc on PATH"]
    return _why_not_importable("facedet_fast._cuda")


def _why_not_importable(module: str) -> list[str]:
    try:
        import_module(module)
    except ImportError as error:
        return [f"{module} does not load: {error}"]
    return []


def _why_no_int8() -> list[str]:
    return [] if byte_sum_bits() else [f"needs {INT8_NEEDS}"]


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _versions() -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for name in _DISTRIBUTIONS:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _cuda_version() -> dict[str, str]:
    import torch

    return {"CUDA": torch.version.cuda} if torch.version.cuda else {}
