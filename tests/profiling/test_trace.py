import torch

from facedet_fast import conv2d_unfold, fast_nms
from facedet_fast.profiling.workloads import make_boxes


def test_any_profiler_names_the_ops_and_changes_no_result():
    boxes, scores = map(torch.from_numpy, make_boxes("clustered", 100))
    image, weight = torch.randn(1, 3, 8, 8), torch.randn(4, 3, 3, 3, requires_grad=True)

    def work():
        (gradient,) = torch.autograd.grad(conv2d_unfold(image, weight).sum(), weight)
        return fast_nms(boxes, scores, 0.5), gradient

    expected = work()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        found = work()
    names = {event.name for event in profiler.events()}
    assert {f"facedet_fast::{op}" for op in ("nms", "conv2d", "conv2d_weight_grad")} <= names
    torch.testing.assert_close(found, expected, atol=0, rtol=0)
