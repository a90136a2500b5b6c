"""Graphs of launches: their order against a stand-in for the driver, and on a GPU their results."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from facedet_fast.kernels import driver, faces, graph, launch


def kernel(number, signature=()):
    """A launch of something like a compiled kernel."""
    metadata = SimpleNamespace(
        num_warps=4, shared=512, global_scratch_size=0, profile_scratch_size=0
    )
    source = SimpleNamespace(signature=dict(enumerate(signature)))
    compiled = SimpleNamespace(run=None, function=number, metadata=metadata, src=source)
    return lambda *arguments: launch.redirection.recording.add(compiled, 7, arguments)


@pytest.fixture
def calls(monkeypatch):
    """Lists the driver's calls by name. Those that are in `calls.failing` fail."""

    class Calls(list):
        failing = ()

    class Library:
        def __getattr__(self, name):
            return lambda *_: seen.append(name[2:]) or int(name[2:] in seen.failing)

    seen = Calls()
    monkeypatch.setattr(driver, "_library", Library)
    monkeypatch.setattr(driver, "_context_of", lambda index: None)
    active = SimpleNamespace(get_current_stream=lambda index: 0)
    runtime = SimpleNamespace(driver=SimpleNamespace(active=active))
    monkeypatch.setattr(graph, "triton", SimpleNamespace(runtime=runtime))
    return seen


def test_branches_wait_for_their_fork_and_are_all_waited_for():
    def inner():
        kernel(2)()
        graph.side_by_side(kernel(3), kernel(4))

    def work():
        kernel(0)()
        graph.side_by_side(kernel(1), inner)
        kernel(5)()

    after = [node.after for node in graph.record(work).nodes]
    assert after == [(), (0,), (0,), (2,), (2,), (1, 3, 4)]


def test_parameters_are_flattened_without_constants():
    tensor, kinds = torch.zeros(1), ["*fp32", "constexpr", ("i32", "constexpr", ("i64",)), "fp32"]
    (node,) = graph.record(partial(kernel(9, kinds), tensor, None, (-3, 1, (2**40,)), 0.5)).nodes
    assert node[:4] == (9, 7, 128, 512)
    values = [tensor.data_ptr(), -3, 2**40, 0.5, None, None]
    assert [parameter.value for parameter in node.parameters] == values
    assert [ctypes.sizeof(parameter) for parameter in node.parameters] == [8, 4, 8, 4, 8, 8]


def test_only_the_recording_thread_is_redirected_and_only_meanwhile():
    def work():
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(lambda: launch.redirection.recording).result() is None
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        graph.record(work)
    assert launch.redirection.recording is None


def runner(calls):
    def work():
        return kernel(1)() if launch.redirection.recording else calls.append("work")

    return graph.CudaGraphRunner(work, torch.device("cuda:0"))


def test_work_is_launched_once_and_then_built_once_replayed_and_freed(calls):
    run = runner(calls)
    for _ in range(3):
        run()
    del run
    gc.collect()
    built = ["GraphCreate", "GraphAddKernelNode", "GraphInstantiateWithFlags", "GraphDestroy"]
    expected = ["work", *built, "GraphLaunch", "GraphLaunch", "GraphExecDestroy"]
    assert [name for name in calls if not name.startswith("Ctx")] == expected


def test_a_failure_is_named_and_the_next_call_tries_again(calls):
    run, calls.failing = runner(calls), ["GraphAddKernelNode"]
    run()
    with pytest.raises(RuntimeError, match="CUDA error 1 in cuGraphAddKernelNode"):
        run()
    assert calls[-2:] == ["GraphDestroy", "CtxPopCurrent_v2"]
    calls.failing = ()
    run()
    assert calls[-3:] == ["CtxPushCurrent_v2", "GraphLaunch", "CtxPopCurrent_v2"]


def test_a_graph_runs_on_the_current_stream(gpu):
    counts = torch.ones(300, dtype=torch.int32, device="cuda")
    run = graph.CudaGraphRunner(faces.bind_clear(faces.Candidates(*[counts] * 5)), counts.device)
    torch.cuda.synchronize()
    for _ in range(3):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10_000_000)
            counts.fill_(1)
            run()
            assert not counts.any()
