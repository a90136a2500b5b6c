"""Checks the kernels where torch is missing or too slow, as under an emulator.

`record FILE` saves NumPy calls with the results of the PyTorch reference. `check FILE` repeats them
on the compiled kernels. FILE is a pickle, so check only one that you recorded.
`check FILE no-int8` is for a CPU that must run the detector in float32.
"""

import itertools
import pickle
import platform
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import facedet_fast as ff
from facedet_fast import _core
from facedet_fast.graph import IMAGE, Conv, Graph, Level
from facedet_fast.graph.cpu import CpuNetwork, byte_sum_bits
from facedet_fast.graph.folding import Plan, fold
from facedet_fast.ops.backends import cpu
from facedet_fast.ops.compute.conv_grad import conv2d_input_grad, conv2d_weight_grad
from facedet_fast.ops.compute.iou import box_iou_grad
from facedet_fast.ops.geometry import Axis

# (inputs, outputs, kernel, stride, groups): a stem, Winograd, pointwise, depthwise and odd layers.
LAYERS = [(3, 16, 4, 2, 1), (32, 48, 3, 1, 1), (24, 70, 1, 1, 1), (20, 20, 3, 2, 20)]
LAYERS += [(6, 12, 5, 1, 6), (10, 6, 3, 3, 2)]
# As a share of the largest result. Half precision allows one rounding.
TOLERANCES = {"float64": 1e-13, "float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}


class Case(NamedTuple):
    op: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    expected: Any
    tolerance: float


def against_reference(op: Any, tolerance: float, *arguments: Any, **options: Any) -> Case:
    return Case(op, arguments, options, op(*arguments, **options, backend="reference"), tolerance)


def box_cases(rng: np.random.Generator) -> Iterator[Case]:
    import torch

    from facedet_fast import reference
    from facedet_fast.profiling.workloads import make_boxes

    layouts, counts = ("clustered", "scattered", "mixed"), (1, 37, 700, 3000)
    for layout, count, dtype in itertools.product(layouts, counts, ("float32", "float64")):
        boxes, scores = (array.astype(dtype) for array in make_boxes(layout, count))
        some, others, close = boxes[:150], boxes[-61:], TOLERANCES[dtype]
        yield against_reference(ff.box_iou, 0, some, others)
        yield against_reference(ff.match_boxes, 0, some, others)
        yield against_reference(ff.soft_nms, close, some, scores[:150])
        for op in ff.generalized_box_iou, ff.distance_box_iou, ff.complete_box_iou:
            yield against_reference(op, close, some, others)
        yield against_reference(ff.fast_nms, 0, boxes, scores, 0.5, metric="ios")
        yield against_reference(ff.merge_boxes, 0, some, scores[:150], 0.5)
        angles = rng.uniform(0, 180, (len(some), 1)).astype(dtype)
        turned = np.hstack([ff.box_convert(some, "xyxy", "cxcywh"), angles])
        yield against_reference(ff.box_iou, 10 * close, turned, turned[-61:], fmt="cxcywhr")
        yield against_reference(ff.fast_nms, 0, turned, scores[:150], 0.5, fmt="cxcywhr")
        first, second = torch.tensor(some[None] + 0.3, requires_grad=True), others[None]
        overlaps = reference.box_iou(first, torch.tensor(second), "distance", False, 1e-7)
        overlaps.sum().backward()
        arguments = np.ones(overlaps.shape, dtype), first.detach().numpy(), second
        options = {"kind": "distance", "aligned": False, "eps": 1e-7}
        yield Case(box_iou_grad, arguments, options, first.grad.numpy(), 10 * close)

        # Whole pixels put IoUs on the threshold, where a fused multiply-add would show.
        awkward, tied = boxes.round(-1) * np.array(0.1, dtype), scores.round(1) - 0.5
        for array in awkward, tied:
            spoilt = rng.random(array.shape) < 0.01
            array[spoilt] = rng.choice([np.nan, np.inf, -np.inf, -0.0], spoilt.sum())
        for given, threshold in itertools.product([(boxes, scores), (awkward, tied)], (0, 0.5)):
            yield against_reference(ff.fast_nms, 0, *given, threshold)
            yield against_reference(
                ff.batched_nms, 0, *given, rng.integers(-2, 3, count), threshold
            )


def convolution_cases(rng: np.random.Generator) -> Iterator[Case]:
    import torch

    activations = itertools.cycle(cpu.ACTIVATIONS)
    for layer, dtype, interleaved in itertools.product(LAYERS, TOLERANCES, (False, True)):
        inputs, outputs, kernel, stride, groups = layer
        shapes = (2, inputs, 29, 35), (outputs, inputs // groups, kernel, kernel), (outputs,)
        tensors = [torch.tensor(rng.normal(size=s)).to(getattr(torch, dtype)) for s in shapes]
        if interleaved:
            tensors[0] = tensors[0].contiguous(memory_format=torch.channels_last)
        wide, close = [tensor.double() for tensor in tensors], TOLERANCES[dtype]
        padding, activation = kernel // 2, next(activations)
        window = {"stride": stride, "padding": padding}
        options = window | {"groups": groups, "activation": activation}
        if activation in ("relu6", "sigmoid"):  # they hide how large the sums are
            wide[1], tensors[1] = wide[1] / 16, tensors[1] / 16
        expected = ff.conv2d_unfold(*wide, **options, backend="reference").numpy()
        if dtype == "bfloat16":
            floats = [tensor.float().numpy() for tensor in tensors]
            axis = Axis(stride, -padding)
            yield Case(
                conv2d_bfloat16, (expected.shape, *floats, axis, activation), {}, expected, close
            )
            continue
        image, weight, bias = (tensor.numpy() for tensor in tensors)
        yield Case(ff.conv2d_unfold, (image, weight, bias), options, expected, close)
        if dtype == "float16":
            continue
        yield (unfolded := against_reference(ff.im2col, 0, image, kernel, **window))
        yield against_reference(ff.col2im, close, unfolded.expected, (29, 35), kernel, **window)
        grad = rng.normal(size=expected.shape).astype(dtype)
        expected = torch.nn.grad.conv2d_weight(
            wide[0], weight.shape, torch.tensor(grad).double(), stride, padding, 1, groups
        )
        geometry = [stride] * 2, [padding] * 4, (1, 1), groups, "auto", None
        arguments = grad, image, weight, *geometry
        yield Case(conv2d_weight_grad, arguments, {}, expected.numpy(), close)
        if inputs == 3:  # a stem has a kernel of its own. The others' gradients need tensors.
            expected = torch.nn.grad.conv2d_input(
                image.shape, wide[1], torch.tensor(grad).double(), stride, padding
            )
            yield Case(conv2d_input_grad, arguments, {}, expected.numpy(), close)

    every_half = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(1, 1, 256, 256)
    one = np.ones((1, 1, 1, 1), np.float16)
    yield Case(ff.conv2d_unfold, (every_half, one), {}, every_half, 0)


def conv2d_bfloat16(shape: tuple[int, ...], image: np.ndarray, *rest: Any) -> np.ndarray:
    """NumPy has no bfloat16, so this passes the upper halves of floats."""
    weight, bias, axis, activation = rest
    out, bits = np.empty(shape, np.int16), (image.view(np.int32) >> 16).astype(np.int16)
    options = cpu.ACTIVATIONS.index(activation), True, ff.get_num_threads(), True
    _core.conv2d_half(out, bits, weight, bias, axis, axis, *options)
    return (out.astype(np.int32) << 16).view(np.float32)


def detector_cases() -> Iterator[Case]:
    """Against this machine's own kernels, which the tests compare with the PyTorch module."""
    from facedet_fast.reports.sample import sample_photograph

    pixels = np.array(sample_photograph())
    for bgr, min_face in (False, 12), (True, 31):
        arguments = pixels[..., ::-1].copy() if bgr else pixels, bgr, min_face
        yield Case(detect, arguments, {}, detect(*arguments), TOLERANCES["float32"])
    for step in 0.77, 2.5, 4:
        arguments = pixels, (int(600 / step), int(512 / step), step)
        yield Case(resample, arguments, {}, resample(*arguments), 0)
    faces = ff.Detector()(pixels)
    for size in 17, 112, 400:
        arguments = pixels, faces, size
        yield Case(ff.align_faces, arguments, {}, ff.align_faces(*arguments), 0)


def int8_cases(rng: np.random.Generator) -> Iterator[Case]:
    """Bit for bit against this machine's VNNI, which the tests compare with exact integers."""
    import torch

    from facedet_fast.detector.weights import model_of, read_weights
    from facedet_fast.graph.module import GraphModule
    from facedet_fast.reports.sample import sample_photograph

    if byte_sum_bits() != 32:
        sys.exit("recording needs a CPU with VNNI")
    weights = read_weights()
    runs = [(fold(model_of(weights).graph, weights.tensors), np.array(sample_photograph()))]
    torch.manual_seed(0)
    # Every width of a last panel, and sizes that leave every number of rows over from a tile.
    for outputs in range(1, 34):
        channels, kernel = 16 * int(rng.integers(1, 4)), int(rng.choice([1, 3, 5]))
        nodes = (
            Conv("stem", IMAGE, channels, 4, 4),
            Conv("down", "stem", channels, kernel, 2),
            Conv("merged", "stem", channels, residual="down"),
            Conv("out", "merged", outputs, kernel, activation=None),
        )
        module = GraphModule(Graph(nodes, ("out",))).eval()
        plan = fold(module.graph, module.export([torch.rand(1, 3, 32, 32) * 255]))
        shape = *rng.integers(8, 70, 2), 3
        runs.append((plan, rng.integers(0, 256, shape, np.uint8)))
        runs.append((plan, rng.choice(np.uint8([0, 255]), shape)))  # saturates some activations
    for plan, pixels in runs:
        yield Case(int8_outputs, (plan, pixels), {}, int8_outputs(plan, pixels), 0)


def int8_outputs(plan: Plan, pixels: np.ndarray) -> tuple[np.ndarray, ...]:
    levels = (Level(*pixels.shape[:2], 1),)
    return tuple(CpuNetwork(plan, "int8").outputs(pixels, levels, ff.get_num_threads()))


def detect(pixels: np.ndarray, bgr: bool, min_face: float) -> tuple[np.ndarray, np.ndarray]:
    faces = ff.Detector(threshold=0.02, min_face=min_face, precision="float32")(pixels, bgr=bgr)
    assert len(faces) > 0
    return faces.boxes, faces.scores


def resample(pixels: np.ndarray, level: tuple[int, int, float]) -> np.ndarray:
    return _core.resample(pixels, level, ff.get_num_threads())


def check(case: Case) -> None:
    results = case.op(*case.arguments, **case.options), case.expected
    parts = (result if isinstance(result, tuple) else (result,) for result in results)
    for actual, expected in zip(*parts, strict=True):
        name = case.op.__name__
        if case.tolerance and expected.dtype.kind == "f":
            allowed = case.tolerance * np.abs(expected).max()
            np.testing.assert_allclose(actual, expected, 0, allowed, err_msg=name)
        else:
            np.testing.assert_array_equal(actual, expected, name, strict=True)


def main(action: str, path: str, int8: str = "int8") -> None:
    if action == "record":
        rng = np.random.default_rng(0)
        cases = [*box_cases(rng), *convolution_cases(rng), *detector_cases(), *int8_cases(rng)]
        Path(path).write_bytes(pickle.dumps(cases, protocol=5))
        return
    cases = pickle.loads(Path(path).read_bytes())
    assert ff.Detector().precision == ("float32" if int8 == "no-int8" else "int8")
    if int8 == "no-int8":
        cases = [case for case in cases if case.op is not int8_outputs]
    for threads, case in itertools.product((1, 3), cases):
        ff.set_num_threads(threads)
        check(case)
    print(f"{len(cases)} cases agree on {platform.machine()}, with one thread and with three")
    for name, count in Counter(case.op.__name__ for case in cases).items():
        print(f"{count:5} {name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
