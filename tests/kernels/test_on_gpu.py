"""What only a GPU can show: graphs, streams, devices and memory."""

import pytest
import torch
import torchvision

from facedet_fast.kernels import conv, nms, nms_cuda

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture(params=["triton", "cuda"])
def padded_nms(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda_module")
    launcher = nms_cuda if request.param == "cuda" else nms
    return lambda boxes, scores: launcher.padded_nms(boxes, scores, None, 0.5, 0.0, len(scores[0]))


def scattered(size, seed=0, device="cuda"):
    generator = torch.Generator().manual_seed(seed)
    corner = torch.rand(1, size, 2, generator=generator) * 8 * size**0.5
    scores = torch.randperm(size, generator=generator)[None] + 1.0
    return torch.cat([corner, corner + 20], -1).to(device), scores.to(device)


def assert_right(result, boxes, scores):
    indices, counts = result
    expected = torchvision.ops.nms(boxes[0].cpu(), scores[0].cpu(), 0.5)
    assert torch.equal(indices[0, : counts[0]].cpu(), expected)


@pytest.mark.parametrize("size", [100, 3000, 24_000])
def test_nms_replays_from_a_graph_on_new_input(padded_nms, size):
    boxes, scores = scattered(size)
    padded_nms(boxes, scores)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = padded_nms(boxes, scores)
    for tensor, values in zip((boxes, scores), scattered(size, seed=1), strict=True):
        tensor.copy_(values)
    graph.replay()
    assert_right(result, boxes, scores)


def test_nms_waits_for_earlier_work_on_the_current_stream(padded_nms):
    boxes, scores = scattered(3000)
    late = torch.zeros_like(boxes)
    padded_nms(late, scores)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert_right(padded_nms(late.copy_(boxes), scores), boxes, scores)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_nms_runs_on_the_tensors_device(padded_nms):
    for device in "cuda:0", "cuda:1":
        boxes, scores = scattered(3000, device=device)
        assert_right(padded_nms(boxes, scores), boxes, scores)


def test_nms_memory_is_linear(padded_nms):
    boxes, scores = scattered(400_000)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    indices, counts = padded_nms(boxes, scores)
    assert torch.cuda.max_memory_allocated() - before < 100 * 400_000
    # Greedy NMS decides the best boxes without regard to the rest.
    best = scores[0].topk(10_000).indices
    expected = best[torchvision.ops.nms(boxes[0, best].cpu(), scores[0, best].cpu(), 0.5)]
    assert len(expected) < counts[0] < 400_000
    assert torch.equal(indices[0, : len(expected)], expected)


def test_a_repeated_launch_notices_a_misaligned_pointer():
    memory = torch.randint(-3, 4, (8 * 8 * 32 + 1,), device="cuda").half()
    weight = torch.eye(32, device="cuda").half().view(1, 32, 32, 1, 1)
    axis = (1, 0, 1, None)
    for values in memory[:-1], memory[:-1], memory[1:]:
        input = values.view(1, 32, 8, 8)
        out = torch.zeros_like(input)
        conv.conv2d(out, input, weight, None, axis, axis, None)
        assert torch.equal(out, input)
