"""The order of a capture's steps, against a mock of torch's graphs."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch

from facedet_fast.kernels import graph

CAPTURE = ["side stream", "begin thread_local", "work", "end", "own stream"]


@pytest.fixture
def events(monkeypatch):
    seen = []

    class Graph:
        def capture_begin(self, capture_error_mode):
            assert not gc.isenabled()
            seen.append(f"begin {capture_error_mode}")

        def capture_end(self):
            seen.append("end")

        def replay(self):
            seen.append("replay")

    @contextmanager
    def stream(_):
        seen.append("side stream")
        try:
            yield
        finally:
            seen.append("own stream")

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: None)
    monkeypatch.setattr(torch.cuda, "stream", stream)
    return seen


@pytest.fixture
def alone(monkeypatch):
    """Other tests leave threads behind."""
    monkeypatch.setattr(graph, "_is_only_thread", lambda: True)


def test_nothing_is_captured_beside_another_thread(events):
    run = graph.CudaGraphRunner(lambda: events.append("work"), torch.device("cuda:0"))
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            pool.submit(run).result()
            run()
    assert events == ["work"] * 4


def test_a_plain_script_is_alone_until_it_starts_a_thread():
    code = """
import threading
from facedet_fast.kernels.graph import _is_only_thread
print(_is_only_thread())
threading.Thread(target=threading.Event().wait, daemon=True).start()
print(_is_only_thread())
"""
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"True", b"False"]


def test_work_is_launched_once_then_captured_once_and_replayed(events, alone):
    run = graph.CudaGraphRunner(lambda: events.append("work"), torch.device("cuda:0"))
    for _ in range(3):
        run()
    assert events == ["work", *CAPTURE, "replay", "replay"]


def test_a_failed_capture_is_ended_and_tried_again(events, alone):
    def work():
        events.append("work")
        if events.count("work") == 2:
            raise KeyboardInterrupt

    run = graph.CudaGraphRunner(work, torch.device("cuda:0"))
    run()
    with pytest.raises(KeyboardInterrupt):
        run()
    assert gc.isenabled()
    run()
    assert events == ["work", *CAPTURE, *CAPTURE, "replay"]
