import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import facedet_fast
from facedet_fast.ops.cpu_quota import quota_cores
from facedet_fast.profiling.workloads import LAYERS, make_boxes

PRELUDE = """
import os, signal, sys
import numpy as np

def peak_megabytes():
    status = open("/proc/self/status").read()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024
"""


def run_python(code, **environment):
    command = [sys.executable, "-c", PRELUDE + code]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=120, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_numpy_users_never_import_torch():
    code = """
import facedet_fast as ff
boxes, scores, image = np.ones((3, 4)), np.ones(3), np.ones((1, 1, 3, 3))
ff.fast_nms(boxes, scores, 0.5), ff.batched_nms(boxes, scores, scores, 0.5, score_threshold=0)
ff.soft_nms(boxes, scores), ff.match_boxes(boxes, boxes), ff.distance_box_iou(boxes, boxes)
ff.conv2d_unfold(image, image), ff.im2col(image, 2), ff.box_convert(boxes, "xyxy", "xywh")
print(*{"torch", "numba", "triton"} & set(sys.modules), ff.get_instruction_set())
"""
    assert run_python(code, FACEDET_FAST_ISA="baseline") == ["baseline"]


def test_threads_follow_torch_until_set():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    following = facedet_fast.get_num_threads()
    torch.set_num_threads(before)
    facedet_fast.set_num_threads(5)
    assert (following, facedet_fast.get_num_threads(), torch.get_num_threads()) == (1, 5, before)
    with pytest.raises(ValueError, match="got 0"):
        facedet_fast.set_num_threads(0)
    with pytest.raises(ValueError, match="got 'sse9'"):
        facedet_fast.set_instruction_set("sse9")


@pytest.mark.parametrize(
    ("cgroups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "5000 100000"}, 1),
        (
            "5:cpuset:/\n3:cpu,cpuacct:/docker/unseen\n0::/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        ("", {}, None),
    ],
)
def test_a_containers_quota(tmp_path, cgroups, files, cores):
    for name, text in (files | {"cgroup": cgroups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert quota_cores(str(tmp_path / "cgroup"), str(tmp_path)) == cores


@pytest.mark.parametrize(("requested", "threads"), [("", "1"), ("3", "3")])
def test_the_quota_caps_the_default_but_not_a_request(requested, threads):
    code = """
import importlib, types
from facedet_fast.ops import cpu_quota, runtime
cpu_quota.quota_cores = lambda: 1
importlib.reload(runtime)
print(runtime.get_num_threads())
sys.modules["torch"] = types.SimpleNamespace(get_num_threads=lambda: 3)
print(runtime.get_num_threads())
"""
    assert run_python(code, OMP_NUM_THREADS=requested) == [threads] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_small_job_starts_few_threads_and_idle_ones_sleep():
    code = """
import time, facedet_fast
facedet_fast.set_num_threads(64)
facedet_fast.set_instruction_set("baseline")  # the job's length depends on the vectors' width
before = set(os.listdir("/proc/self/task"))
boxes = np.tile(np.float32([0, 0, 1, 1]), (350, 1))
facedet_fast.box_iou(boxes, boxes)
workers = set(os.listdir("/proc/self/task")) - before
def state(worker):
    return open(f"/proc/self/task/{worker}/stat").read().rsplit(")")[-1].split()[0]
signal.alarm(20)
while any(state(worker) != "S" for worker in workers):
    time.sleep(0.01)
print(len(workers))
"""
    assert 1 <= int(run_python(code)[0]) <= 16


def test_results_between_torchs_own_ops():
    """Those leave OpenMP's threads spinning, which then take our jobs too."""
    boxes = torch.from_numpy(make_boxes("clustered", 1500)[0])
    facedet_fast.set_num_threads(1)
    expected = facedet_fast.box_iou(boxes, boxes)
    facedet_fast.set_num_threads(None)
    for _ in range(30):
        assert torch.equal(facedet_fast.box_iou(boxes, boxes).relu_(), expected)


def test_every_thread_flushes_subnormals_as_the_caller_does():
    image, one = np.full((1, 16, 300, 300), 1e-40, np.float32), np.ones((16, 16, 1, 1), np.float32)
    facedet_fast.set_num_threads(4)
    for flush in False, True, False:
        if not torch.set_flush_denormal(flush):
            pytest.skip("this processor has no such mode")
        result = facedet_fast.conv2d_unfold(image, one)
        torch.set_flush_denormal(False)
        assert np.count_nonzero(result) == (0 if flush else result.size)


@pytest.mark.parametrize(
    "parent",
    [
        "work()",
        "import torch; torch.ones(10**7).sum()",
        "import torch; [(torch.ones(10**6).sum(), work()) for _ in range(20)]",
    ],
)
def test_a_forked_child_returns(parent):
    code = f"""
def work():
    import facedet_fast
    facedet_fast.set_num_threads(2)
    return facedet_fast.box_iou(*[np.tile([0, 0, 1.0, 1], (1000, 1))] * 2).sum()
{parent}
if os.fork() == 0:
    signal.alarm(20)
    print(work(), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(code) == ["1000000.0"]


def test_exit_while_a_daemon_thread_is_in_a_kernel():
    code = """
import threading, time, facedet_fast
def work(boxes=np.ones((300, 4))):
    while True:
        facedet_fast.box_iou(boxes, boxes)
threading.Thread(target=work, daemon=True).start()
time.sleep(0.05)
print("leaving")
"""
    assert run_python(code) == ["leaving"]


def test_python_threads_get_the_serial_results():
    layer = LAYERS["resnet-3x3-128"]
    image, weight, _ = layer.tensors()

    def work(seed):
        boxes, scores = make_boxes("mixed", 5000, seed)
        return (
            facedet_fast.fast_nms(boxes, scores, 0.4),
            facedet_fast.box_iou(boxes[:400], boxes),
            facedet_fast.conv2d_unfold(image + seed, weight),
        )

    facedet_fast.set_num_threads(2)
    with ThreadPoolExecutor(5) as pool:
        for seed, results in enumerate(pool.map(work, range(15))):
            assert all(map(np.array_equal, results, work(seed)))


BOXES = "corner = np.random.rand({}, 2).astype('f') * 4e4; boxes = np.c_[corner, corner + 40]"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("setup", "call", "megabytes"),
    [
        (BOXES.format(10**6), "fast_nms(boxes, corner[:, 0], 0.5)", 80),
        (BOXES.format(5000), "box_iou(boxes, boxes)", 8),
        (BOXES.format(200_000), "match_boxes(boxes, boxes[:2000])[0]", 12),
        (
            "image = np.ones((1, 16, 1200, 1200), 'f')",
            "conv2d_unfold(image, image[:, :, :5, :5])",
            16,
        ),
        (
            "image = np.ones((1, 64, 700, 700), 'e')",
            "conv2d_unfold(image, image[:, :, :3, :3])",
            16,
        ),
    ],
)
def test_memory_beyond_the_result(setup, call, megabytes):
    code = f"""
import facedet_fast
facedet_fast.set_num_threads(1)
{setup}
before = peak_megabytes()
result = facedet_fast.{call}
print(peak_megabytes() - before - result.nbytes / 2**20)
"""
    assert float(run_python(code)[0]) < megabytes


def test_a_result_of_more_than_two_billion_elements():
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 20 << 30:
        pytest.skip("needs 9 GB of free memory")
    boxes, _ = make_boxes("clustered", 46_400)
    result = facedet_fast.box_iou(boxes, boxes)
    assert result.size > 2**31
    assert np.array_equal(result[-3:], facedet_fast.box_iou(boxes[-3:], boxes))
