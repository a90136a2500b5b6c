"""Both GPU NMS launchers, at the sizes where they change path.

Without a GPU, Triton's kernels are interpreted and the CUDA source runs on CPU threads.
"""

import importlib.util
import math
import subprocess
import sys
import sysconfig
from pathlib import Path

import pybind11
import pytest
import torch
import torchvision

from facedet_fast import fast_nms
from facedet_fast.kernels import nms, nms_cuda, nms_spatial
from facedet_fast.profiling.workloads import BOX_LAYOUTS, make_boxes

SHIM = Path(__file__).parent / "shim"
SOURCES = Path(__file__).parents[2] / "csrc" / "cuda"
COMPILE = ["g++", "-std=c++20", "-O1", "-ffp-contract=off", "-pthread", f"-I{SHIM}", f"-I{SOURCES}"]
KERNELS = ["-x", "c++", SOURCES / "nms.cu", "-x", "none"]
TINY = "-DFACEDET_TINY_CHUNKS"
TINY_LIMITS = nms.Limits(one_launch=128, chunk=256, kept_shares=2)
SETTLING_LIMITS = nms.Limits(one_launch=0, chunk=128, kept_shares=2, settled=0, neighbours=8)

A = [0, 0, 10, 10]
NAN, INF = math.nan, math.inf


@pytest.fixture(scope="module")
def shims(tmp_path_factory):
    """`_cuda` built for CPU threads, with its real chunks and with tiny ones."""
    folder = tmp_path_factory.mktemp("shim")
    shared = [*COMPILE, "-fPIC", "-fvisibility=hidden"]
    headers = [f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]
    bindings = folder / "bindings.o"
    command = [*shared, "-O0", *headers, "-c", SOURCES / "bindings.cpp", "-o", bindings]
    subprocess.run(command, check=True)
    modules = {}
    for name, flags in {"shim": [], "shim-tiny": [TINY]}.items():
        path = folder / f"{name}.so"
        subprocess.run([*shared, *flags, "-shared", *KERNELS, bindings, "-o", path], check=True)
        spec = importlib.util.spec_from_file_location(f"{name}._cuda", path)
        modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(modules[name])
    return modules


@pytest.fixture
def padded_nms(request, monkeypatch, device):
    """The launcher that the test names, on CPU tensors, giving each image's kept indices."""
    name = request.param
    launcher = nms if name.startswith("triton") else nms_cuda
    if name.startswith("shim"):
        device = "cpu"
        module = request.getfixturevalue("shims")[name]
        monkeypatch.setattr(nms_cuda, "_module", lambda: module)
        monkeypatch.setattr(nms_cuda, "_current_stream", lambda tensor: 0)
    elif name == "cuda":
        request.getfixturevalue("cuda_module")
    elif name == "triton-tiny":
        monkeypatch.setattr(nms, "LIMITS", TINY_LIMITS)
    elif name == "triton-sorted":
        monkeypatch.setattr(nms, "LIMITS", TINY_LIMITS._replace(ranked_pairs=0))
    elif name == "triton-settled":
        request.getfixturevalue("compiled")  # the interpreter takes many seconds a case
        monkeypatch.setattr(nms, "LIMITS", SETTLING_LIMITS)

    def run(boxes, scores, idxs=None, threshold=0.5, score_threshold=None, max_output=None):
        max_output = max_output or scores.shape[1]
        tensors = [t if t is None else t.to(device) for t in (boxes, scores, idxs)]
        indices, counts = launcher.padded_nms(*tensors, threshold, score_threshold, max_output)
        assert indices.shape == (len(scores), max_output)
        kept = [row[:count] for row, count in zip(indices.tolist(), counts.tolist(), strict=True)]
        assert indices.tolist() == [row + [-1] * (max_output - len(row)) for row in kept]
        if launcher is nms_cuda and len(scores) == 1:
            image = [t if t is None else t[0] for t in tensors]
            assert [launcher.nms(*image, threshold, score_threshold, max_output).tolist()] == kept
        return kept

    return run


def on(*names):
    return pytest.mark.parametrize("padded_nms", names, indirect=True)


chunked = on("triton-tiny", "shim-tiny", "cuda")
settled_too = on("triton-tiny", "triton-settled", "shim-tiny", "cuda")


def expected(boxes, scores, idxs=None, threshold=0.5, score_threshold=None, max_output=None):
    """torchvision's CPU kernel, a class at a time, on ranks so that the scores' dtype is free."""
    images = []
    for image in range(len(boxes)):
        order = scores[image].sort(descending=True, stable=True).indices
        if score_threshold is not None:
            order = order[scores[image][order] > score_threshold]
        labels = torch.zeros_like(order) if idxs is None else idxs[image][order]
        keep = torch.zeros_like(order, dtype=torch.bool)
        for label in labels.unique():
            ranks = (labels == label).nonzero()[:, 0]
            members = boxes[image][order[ranks]]
            keep[ranks[torchvision.ops.nms(members, -ranks.to(boxes.dtype), threshold)]] = True
        images.append(order[keep][:max_output].tolist())
    return images


def crowd(images, size, dtype=torch.float32):
    """Whole-number boxes of which about half survive, and scores with many ties."""
    generator = torch.Generator().manual_seed(size)
    corner = torch.randint(2 + 3 * math.isqrt(size), (images, size, 2), generator=generator)
    sides = torch.randint(8, 14, (images, size, 2), generator=generator)
    scores = torch.randint(-50, 50, (images, size), generator=generator) / 8
    return torch.cat([corner, corner + sides], -1).to(dtype), scores


def descending(size):
    return torch.arange(size, 0.0, -1)[None]


@on("shim", "cuda")
@pytest.mark.parametrize(
    ("boxes", "dtype", "threshold", "labels", "kept"),
    [
        ([A, [3, 0, 13, 10], [6, 0, 16, 10]], torch.float32, 0.5, None, [0, 2]),
        ([A, [0, 0, 3, 10]], torch.float32, 0.3, None, [0]),
        ([A, [0, 0, 3, 10]], torch.float64, 0.3, None, [0, 1]),
        ([[0, 0, 0.2, 0.7], [0, 0, 0.4, 0.7]], torch.float32, 0.5, None, [0, 1]),
        ([[0, 0, 100, 1], [0, 0, 210, 1]], torch.float32, 0.45, None, [0]),
        ([A, [9.9, 9.9, 20, 20], [10, 0, 20, 10]], torch.float32, 0, None, [0, 2]),
        ([A, A], torch.float32, 1, None, [0, 1]),
        ([[-100, -100, 10, 10]] * 2, torch.float32, 0.5, [0, 1], [0, 1]),
        ([A, A, [0, 0, 1e9, 1e9]], torch.float32, 0.5, [1, 1, 0], [0, 2]),
        ([A, A, A], torch.float32, 0.5, [2**24, 2**24 + 1, 2**24 + 2**32], [0, 1, 2]),
    ],
)
def test_contract_rows(padded_nms, boxes, dtype, threshold, labels, kept):
    boxes, idxs = torch.tensor([boxes], dtype=dtype), labels and torch.tensor([labels])
    assert padded_nms(boxes, descending(boxes.shape[1]), idxs, threshold) == [kept]


@settled_too
def test_degenerate_boxes_are_kept_and_suppress_nothing(padded_nms):
    odd = [[5, 5, 5, 5], [10, 10, 0, 0], [10, 0, 0, 10], [NAN, 0, 10, 10], [-INF, 0, INF, 10]]
    boxes = torch.tensor([(odd * 30 + [A]) * 2])
    assert padded_nms(boxes, descending(302), threshold=0) == [list(range(301))]


@chunked
@pytest.mark.parametrize("size", [1, 31, 32, 33, 127, 128, 129, 256, 257, 513])
def test_sizes_around_every_boundary(padded_nms, size):
    boxes, scores = crowd(1, size)
    assert padded_nms(boxes, scores) == expected(boxes, scores)


@pytest.mark.parametrize(
    ("padded_nms", "size"),
    [("triton", 256), ("triton", 2049), ("shim", 1024), ("shim", 1500)],
    indirect=["padded_nms"],
)
def test_real_chunk_sizes(padded_nms, size):
    boxes, scores = crowd(1, size)
    assert padded_nms(boxes, scores) == expected(boxes, scores)


@chunked
@pytest.mark.parametrize("size", [70, 300])
@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 0.25, "max_output": 1400},
        {"score_threshold": 0.0},
        {"score_threshold": 100.0},
        {"threshold": 0.7, "max_output": 33},
    ],
    ids=str,
)
def test_batches_with_classes_and_limits(padded_nms, size, options):
    boxes, scores = crowd(2, size, torch.float64)
    idxs = torch.arange(2 * size).view(2, size) % 3 << 32
    assert padded_nms(boxes, scores, idxs, **options) == expected(boxes, scores, idxs, **options)


@on("triton-tiny", "triton-sorted", "shim-tiny", "cuda")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("score_threshold", [None, -INF, 0.0])
def test_visiting_order_of_unusual_scores(padded_nms, dtype, score_threshold):
    limits = torch.finfo(dtype)
    values = [-0.0, NAN, -INF, 1, 0.0, INF, -NAN, 1 + limits.eps, limits.tiny / 4, limits.min]
    scores = torch.tensor([values * 14], dtype=dtype)
    boxes = torch.zeros(1, 140, 4)
    options = {"score_threshold": score_threshold}
    assert padded_nms(boxes, scores, **options) == expected(boxes, scores, **options)


@settled_too
def test_a_chain_in_which_each_box_depends_on_the_last(padded_nms):
    boxes = torch.tensor([[[3.0 * step, 0, 3 * step + 10, 10] for step in range(-1, 300)]])
    boxes[0, 0] = -1  # so that some links cross tile and chunk boundaries
    assert padded_nms(boxes, descending(301)) == [[0, *range(1, 301, 2)]]


@settled_too
def test_copies_with_equal_scores_leave_the_first(padded_nms):
    assert padded_nms(torch.tensor([[A] * 300]).float(), torch.ones(1, 300)) == [[0]]


@on("shim-tiny", "cuda")
@pytest.mark.parametrize("seed", range(8))
def test_random_boxes_of_mixed_sizes(padded_nms, seed):
    torch.manual_seed(seed)
    size, threshold = int(torch.randint(1, 700, ())), float(torch.rand(()))
    corner = torch.rand(1, size, 2) * 100
    boxes = torch.cat([corner, corner + 200 ** torch.rand(1, size, 2)], -1) * 100.0 ** (seed - 4)
    scores = torch.randn(1, size)
    assert padded_nms(boxes, scores, None, threshold) == expected(boxes, scores, None, threshold)


@on("triton-settled")
@pytest.mark.parametrize("layout", BOX_LAYOUTS)
def test_settling_every_layout(padded_nms, layout):
    boxes, scores = (torch.from_numpy(array)[None] for array in make_boxes(layout, 300))
    assert padded_nms(boxes, scores, None, 0.1) == expected(boxes, scores, None, 0.1)


@on("triton-settled")
@pytest.mark.parametrize("max_output", [130, 400])
def test_settling_a_batch_with_classes_limits_and_a_crowded_group(padded_nms, max_output):
    boxes, scores = crowd(2, 270, torch.float64)
    boxes[0, 0], scores[0, 0] = torch.tensor([0, 0, 1e9, 1e9]), 1
    idxs = torch.arange(540).view(2, 270) % 2 << 32
    options = {"threshold": 0.4, "score_threshold": -5.9, "max_output": max_output}
    assert padded_nms(boxes, scores, idxs, **options) == expected(boxes, scores, idxs, **options)


def test_settling_rotated_boxes(monkeypatch, device, compiled):
    monkeypatch.setattr(nms, "LIMITS", SETTLING_LIMITS)
    monkeypatch.setattr(nms_spatial, "ROUNDS", 1)
    boxes = torch.rand(130, 5, dtype=torch.float64) * torch.tensor([600, 20, 20, 20, 360])
    scores = torch.rand(130)
    options = {"fmt": "cxcywhr", "metric": "ios"}
    kept = fast_nms(boxes.to(device), scores.to(device), 0.3, **options, backend="triton")
    assert torch.equal(kept.cpu(), fast_nms(boxes, scores, 0.3, **options))


def test_a_waiting_call_launches_chunks_only_for_the_open_boxes(monkeypatch, device, launched):
    monkeypatch.setattr(nms, "LIMITS", SETTLING_LIMITS._replace(neighbours=128))
    boxes, scores = map(torch.from_numpy, make_boxes("clustered", 130))
    kept = fast_nms(boxes.to(device), scores.to(device), 0.5, backend="triton")
    assert torch.equal(kept.cpu(), fast_nms(boxes, scores, 0.5))
    assert launched.count("_mark_kernel") == 1


def test_one_plan_serves_every_count(device):
    nms._plan.cache_clear()
    for size in 1, 16, 17:
        boxes, scores = crowd(1, size)
        indices, counts = nms.padded_nms(boxes.to(device), scores.to(device), None, 0.5, None, size)
        assert [indices[0, : counts[0]].tolist()] == expected(boxes, scores)
    assert nms._plan.cache_info().misses == 1


@on("triton", "cuda")
@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(("images", "size"), [(32, 1000), (70_000, 3), (3, 5000), (1, 30_000)])
def test_sizes_that_need_a_gpu(padded_nms, images, size):
    boxes, scores = crowd(images, size)
    assert padded_nms(boxes, scores)[-32:] == expected(boxes[-32:], scores[-32:])


@pytest.mark.parametrize("sanitizer", ["thread", "address,undefined"])
def test_cuda_source_under_sanitizers(tmp_path, sanitizer):
    program = tmp_path / "sanitized"
    flags = [TINY, "-g", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]
    subprocess.run([*COMPILE, *flags, *KERNELS, SHIM / "sanitized.cpp", "-o", program], check=True)
    result = subprocess.run([program], capture_output=True, text=True, check=False)
    if "unexpected memory mapping" in result.stderr:
        pytest.skip("this ThreadSanitizer cannot run under the kernel's address randomization")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.split()[::2] == ["1", "100", "128", "450"]


def test_exit_while_a_daemon_thread_is_in_the_cuda_module(shims):
    code = f"""
import importlib.util, threading, time
import numpy as np
spec = importlib.util.spec_from_file_location("_cuda", "{shims["shim"].__file__}")
module, memory = importlib.util.module_from_spec(spec), np.zeros(4)
def work(at=memory.ctypes.data):
    while True:
        module.padded_nms(at, False, at, False, 0, 1, 1, 0.5, None, 1, at + 16, at + 24, 0, 0)
class SlowToLeave:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)
threading.Thread(target=work, daemon=True).start()
time.sleep(0.05)
importlib.last = SlowToLeave()
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_missing_cuda_module_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "facedet_fast._cuda", None)
    nms_cuda._module.cache_clear()
    with pytest.raises(RuntimeError, match="not built"):
        nms_cuda.padded_nms(*crowd(1, 3), None, 0.5, None, 3)
