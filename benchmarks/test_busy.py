"""Throughput on busy cores, with the default threads and with OMP_NUM_THREADS=1."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

SECONDS = 0.6
# Worker processes, and other processes that only spin.
LOADS = {
    "Idle": (1, 0),
    "2 workers": (2, 0),
    "4 workers": (4, 0),
    "Beside 1 busy process": (1, 1),
    "Beside 4": (1, 4),
}
JOBS = {
    "NumPy": ["Detector", "box_iou", "match_boxes", "conv2d_unfold", "im2col"],
    "tensors": ["box_iou", "conv2d_unfold", "F.conv2d"],
}
THREADS = {"default": {}, "one thread": {"OMP_NUM_THREADS": "1"}}


@contextmanager
def running(count, *arguments, environment=None):
    with ExitStack() as stack:
        processes = []
        for _ in range(count):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = subprocess.Popen([sys.executable, *arguments], env=environment, **pipes)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


@pytest.fixture(scope="module")
def workers():
    """By the kind of array, and then by the setting of the threads."""
    script = Path(__file__).with_name("busy_worker.py")
    most = max(count for count, _ in LOADS.values())
    with ExitStack() as stack:
        started = {
            (kind, threads): stack.enter_context(
                running(most, script, kind, environment=os.environ | variables)
            )
            for kind in JOBS
            for threads, variables in THREADS.items()
        }
        for (kind, _), processes in started.items():
            for job in JOBS[kind]:
                count_calls(processes, job, 0)
        yield started


def count_calls(processes, job, seconds):
    for process in processes:
        print(job, seconds, file=process.stdin, flush=True)
    return sum(int(process.stdout.readline()) for process in processes)


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("load", LOADS)
@pytest.mark.parametrize(("kind", "job"), [(kind, job) for kind in JOBS for job in JOBS[kind]])
def test_throughput(benchmark, workers, kind, job, load, threads):
    count, spinners = LOADS[load]
    benchmark.group = f"busy: {job}, {kind}; {load}"
    with running(spinners, "-S", "-c", "while True: pass"):
        calls = benchmark.pedantic(count_calls, (workers[kind, threads][:count], job, SECONDS))
    assert calls >= count
    benchmark.extra_info.update(implementation=threads, calls=calls)
