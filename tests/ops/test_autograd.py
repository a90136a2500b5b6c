"""torch's own samples and gradient checks, batching, and torch without its private names."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch.autograd.functional import hessian, jacobian
from torch.testing import assert_close

import facedet_fast as ff
from facedet_fast.ops import observers, plan_cache
from facedet_fast.ops.compute.conv import ConvPlan
from facedet_fast.profiling.workloads import make_boxes


def test_torchs_samples_and_gradient_checks():
    """In a process of its own: importing torch's test library changes global settings."""
    script = Path(__file__).with_name("opinfo_checks.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(int(count) >= 20 for count in done.stdout.split()), done.stdout
    assert len(done.stdout.split()) == 2


def boxes(count, seed):
    return torch.from_numpy(make_boxes("clustered", count, seed)[0]).double() / 100


def image(*shape):
    return torch.randn(shape, dtype=torch.float64)


# Our op, torch's, and their arguments.
TWINS = {
    "conv2d": lambda: (
        lambda *arrays: ff.conv2d_unfold(*arrays, 2, 1, groups=2),
        lambda *arrays: F.conv2d(*arrays, 2, 1, groups=2),
        (image(2, 4, 4, 3), image(2, 2, 3, 2), image(2)),
    ),
    **{
        activation: lambda activation=activation: (
            lambda *arrays: ff.conv2d_unfold(*arrays, activation=activation),
            lambda *arrays: getattr(F, activation)(F.conv2d(*arrays)),
            (image(2, 4, 3), image(2, 2, 3, 2)),
        )
        for activation in ("relu", "silu")
    },
    "im2col": lambda: (lambda x: ff.im2col(x, 2), lambda x: F.unfold(x, 2), (image(2, 1, 3, 3),)),
    "col2im": lambda: (lambda x: ff.col2im(x, 3, 2), lambda x: F.fold(x, 3, 2), (image(2, 4, 4),)),
    "box_iou": lambda: (
        ff.generalized_box_iou,
        torchvision.ops.generalized_box_iou,
        (boxes(3, 0), boxes(2, 1)),
    ),
}


@pytest.mark.parametrize("name", TWINS)
def test_batched_gradients(name):
    ours, torchs, arrays = TWINS[name]()
    assert_close(jacobian(ours, arrays, vectorize=True), jacobian(torchs, arrays))
    every = tuple(range(len(arrays)))
    assert_close(torch.func.jacrev(ours, every)(*arrays), jacobian(torchs, arrays))
    assert_close(
        hessian(lambda *given: ours(*given).sin().sum(), arrays, vectorize=True),
        hessian(lambda *given: torchs(*given).sin().sum(), arrays),
    )


@pytest.mark.parametrize("name", TWINS)
def test_gradients_under_saved_tensor_hooks(name):
    ours, torchs, arrays = TWINS[name]()
    arrays = [array.requires_grad_() for array in arrays]

    def penalty_gradients(op):
        with torch.autograd.graph.save_on_cpu():
            slopes = torch.autograd.grad(op(*arrays).sin().sum(), arrays, create_graph=True)
            return torch.autograd.grad(slopes[0].square().sum(), arrays)

    assert_close(penalty_gradients(ours), penalty_gradients(torchs))


@pytest.mark.filterwarnings("error:There is a performance drop")
@pytest.mark.parametrize("name", TWINS)
def test_vmap_over_each_argument_and_over_all(name):
    ours, torchs, arrays = TWINS[name]()
    positions = range(len(arrays))
    for mapped in [*([position] for position in positions), positions]:
        in_dims = tuple(-1 if position in mapped else None for position in positions)
        stacked = [
            torch.stack([array, array * 1.1, array + 0.1], -1) if position in mapped else array
            for position, array in enumerate(arrays)
        ]
        samples = [
            [array[..., i] if dim else array for array, dim in zip(stacked, in_dims, strict=True)]
            for i in range(3)
        ]
        expected = torch.stack([torchs(*sample) for sample in samples])
        assert_close(torch.vmap(ours, in_dims)(*stacked), expected)


def test_vmap_over_ops_without_gradients():
    scenes, scores = torch.stack([boxes(30, 0), boxes(30, 1)]), torch.rand(2, 30)

    def both(boxes, scores):
        kept, counts = ff.padded_nms(boxes[None], scores[None], 0.3, max_output=9)
        return kept, counts, *ff.match_boxes(boxes, scenes[0]), *ff.match_boxes(scenes[0], boxes)

    expected = [torch.stack(parts) for parts in zip(*map(both, scenes, scores), strict=True)]
    assert_close(list(torch.vmap(both)(scenes, scores)), expected)


def test_a_convolution_with_a_gradient_is_planned_once(monkeypatch):
    monkeypatch.setattr(plan_cache, "_PLANS", {})
    for _ in range(2):
        ff.conv2d_unfold(image(1, 9, 4, 4), image(2, 9, 3, 3).requires_grad_()).sum().backward()
    assert [type(plan) for plan in plan_cache._PLANS.values()] == [ConvPlan]


class Without:
    """torch as `observers` would see it after one name is gone. torch itself still needs it."""

    def __init__(self, module, path):
        self.module, self.path = module, path

    def __getattr__(self, name):
        if self.path == [name]:
            raise AttributeError(name)
        value = getattr(self.module, name)
        return Without(value, self.path[1:]) if name == self.path[0] else value


@pytest.mark.parametrize(
    "path",
    [
        "_C._len_torch_dispatch_stack",
        "_C._is_tracing",
        "_C._are_functorch_transforms_active",
        "autograd.profiler._is_profiler_enabled",
        "autograd.forward_ad._current_level",
    ],
)
def test_the_ops_outlive_each_private_name_of_torch(path, monkeypatch):
    renamed = Without(torch, path.split("."))
    assert observers.is_observed(renamed)
    for test in observers.is_observed, observers.is_transformed:
        for name, module in list(sys.modules.items()):
            if name.startswith("facedet_fast.ops.") and vars(module).get(test.__name__) is test:
                monkeypatch.setattr(module, test.__name__, lambda _, test=test: test(renamed))
    scene, scores = boxes(30, 0), torch.rand(30, dtype=torch.float64)
    assert_close(ff.fast_nms(scene, scores, 0.3), torchvision.ops.nms(scene, scores, 0.3))
    for name in "conv2d", "box_iou", "im2col":
        ours, torchs, arrays = TWINS[name]()
        assert_close(jacobian(ours, arrays), jacobian(torchs, arrays))
        assert_close(torch.func.jacrev(ours)(*arrays), torch.func.jacrev(torchs)(*arrays))
        with pytest.raises(NotImplementedError, match="jvp"):
            torch.func.jvp(ours, arrays, arrays)
