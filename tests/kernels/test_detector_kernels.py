"""The kernels at the two ends of the detector: those that read bytes, and those that give faces."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

from facedet_fast import _core
from facedet_fast.detector import reference
from facedet_fast.detector.architecture import default_model
from facedet_fast.detector.gpu_decoder import GpuDecoder
from facedet_fast.detector.head import Decoder
from facedet_fast.detector.pyramid import pyramid_for
from facedet_fast.graph import Level
from facedet_fast.graph.gpu import Workspace, taps_table
from facedet_fast.kernels import faces
from facedet_fast.kernels.pixels import Pixels, bind_resample, bind_stem
from facedet_fast.kernels.regions import bind_cut

LAYOUTS = ["planar", "packed", "bgr", "rgbx"]
SPREADS = [0.8, 0.7, 0.7, 0.4, 0.4] + [0.4] * 10


def laid_out(rgb, layout):
    if layout == "planar":
        return Pixels(rgb)
    channels = {"packed": rgb, "bgr": rgb.flip(1), "rgbx": torch.cat([rgb, rgb[:, :1]], 1)}[layout]
    return Pixels(channels.contiguous(memory_format=torch.channels_last)[:, :3], layout == "bgr")


@settings(max_examples=8)
@given(
    step=st.sampled_from([0.5, 0.75, 1.3, 2.0, 4.0, 10 / 3]),
    height=st.integers(4, 21),
    width=st.integers(4, 21),
    layout=st.sampled_from(LAYOUTS),
)
def test_resampling_gives_the_cpus_bytes(device, step, height, width, layout):
    rgb = torch.randint(0, 256, (2, 3, height, width), dtype=torch.uint8)
    level = Level(int(height / step), int(width / step), step)
    out = torch.empty(2, 3, *level[:2], dtype=torch.uint8, device=device)
    taps = taps_table(level.rows, step, height), taps_table(level.columns, step, width)
    bind_resample(out, laid_out(rgb.to(device), layout), *(one.to(device) for one in taps))()
    for image, result in zip(rgb, out.cpu(), strict=True):
        expected = _core.resample(image.permute(1, 2, 0).numpy(), level, 1)[..., :3]
        np.testing.assert_array_equal(result.permute(1, 2, 0), expected)
        assert torch.equal(reference.resample(image.float(), level), result.float())


@settings(max_examples=8)
@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(1, 60), st.integers(1, 60)),
    side=st.sampled_from([5, 16]),
    layout=st.sampled_from(LAYOUTS),
)
def test_crops_are_the_cpus_bytes(device, seed, shape, side, layout):
    rng, rgb = np.random.default_rng(seed), torch.randint(0, 256, (2, 3, *shape), dtype=torch.uint8)
    near, images = rng.integers(-40, 40, (6, 2)), rng.integers(0, 2, 6)
    regions = np.int32(np.hstack([near, near + 120 ** rng.random((6, 2)) // 1]))
    table = torch.tensor(np.column_stack([regions, images]), dtype=torch.int32, device=device)
    out = torch.zeros(7, 3, side, side, dtype=torch.uint8, device=device)
    bind_cut(laid_out(rgb.to(device), layout), side)(out, table)
    for crop, region, image in zip(out.cpu(), regions, images, strict=False):
        expected = _core.cut_regions(rgb[image].permute(1, 2, 0).numpy(), region[None], side)
        np.testing.assert_array_equal(crop.permute(1, 2, 0), expected[0, ..., :3])
    assert not out[-1].any()


@pytest.mark.parametrize(
    ("outputs", "kernel", "stride", "padding", "dtype"),
    [
        (32, 4, 4, 0, torch.float16),
        (70, 7, 2, 3, torch.float16),
        (5, 3, 2, 1, torch.float32),
        (16, 2, 3, 0, torch.float32),
    ],
)
def test_the_stem_is_a_convolution_with_the_same_bits_in_every_layout(
    device, outputs, kernel, stride, padding, dtype
):
    rgb = torch.randint(0, 256, (2, 3, 19, 22), dtype=torch.uint8)
    weight, bias = (
        (torch.randn(outputs, 3, kernel, kernel) / kernel).to(dtype),
        torch.randn(outputs),
    )
    expected = F.conv2d((rgb.float() - 128) / 64, weight.float(), bias, stride, padding)
    relu, results = outputs > 5, []
    for layout in LAYOUTS:
        out = torch.empty_like(expected, device=device, memory_format=torch.channels_last)
        tensors = out, laid_out(rgb.to(device), layout), weight.to(device), bias.to(device)
        bind_stem(*tensors, stride=stride, padding=padding, mean=128, scale=64, relu=relu)()
        results.append(out.cpu())
    torch.testing.assert_close(results[0], expected.relu() if relu else expected, atol=2e-5, rtol=0)
    assert all(torch.equal(result, results[0]) for result in results)


def random_heads(model, images, size, seed, logit_mean):
    levels, geometry = pyramid_for(model, size[1], size[0], 1.0)
    rng, heads = np.random.default_rng(seed), []
    for level, head in itertools.product(levels, model.heads):
        shape = [model.graph.sides(side)[head.name] for side in level[:2]]
        cells = rng.normal(size=(images, *shape, len(SPREADS))) * SPREADS
        cells[..., 0] = (cells[..., 0] + logit_mean).round(1)  # so that scores tie
        heads.append(cells[..., : model.graph.grids[head.name].channels].astype(np.float32))
    return heads, geometry


def assert_decoded_as_on_the_cpu(device, model, heads, geometry, size, threshold):
    flat = torch.from_numpy(np.concatenate(heads, axis=None)).to(device)
    parts = flat.split([head.size for head in heads])
    views = [part.view(head.shape) for part, head in zip(parts, heads, strict=True)]
    decoder = GpuDecoder(model, flat, views, geometry, size, threshold, Workspace(flat.device))
    decoder.clear()
    decoder.launch()
    if device == "cuda":
        torch.cuda.synchronize()
    (found, counts), cpu = decoder.read(), Decoder(model.outputs, model.calibration)
    for image, (start, end) in enumerate(itertools.pairwise([0, *np.cumsum(counts)])):
        ours = found[start:end]
        own = [np.ascontiguousarray(head[image]) for head in heads]
        native = cpu.detections(*cpu.native.decode(own, geometry, *size, threshold))
        for name, expected in vars(native).items():
            if expected is not None:
                # Rarely, two exponentials round apart: that is the last bit of a box's side.
                error = 0 if name == "scores" else 1e-4
                np.testing.assert_allclose(getattr(ours, name), expected, 1e-6, error, strict=True)
        assert (ours.landmarks is None) == (native.landmarks is None)
    return counts


@settings(max_examples=4)
@given(
    seed=st.integers(0, 999),
    threshold=st.sampled_from([0.3, 0.5, 1.0]),
    landmarks=st.booleans(),
)
@example(seed=0, threshold=0.3, landmarks=True)
def test_faces_are_the_cpus_on_two_levels(device, seed, threshold, landmarks):
    model, size = default_model(landmarks), (150, 210)
    heads, geometry = random_heads(model, 2, size, seed, logit_mean=-1.3)
    counts = assert_decoded_as_on_the_cpu(device, model, heads, geometry, size, threshold)
    assert (sum(counts) > 0) == (threshold < 1)


@pytest.mark.parametrize("held", [faces.MOST_CANDIDATES, 32], ids=["held", "crowded"])
def test_every_cell_may_be_a_candidate_beside_an_empty_image(device, monkeypatch, held):
    monkeypatch.setattr(faces, "MOST_CANDIDATES", held)
    model, size = default_model(True), (104, 80)
    heads, geometry = random_heads(model, 3, size, 1, logit_mean=0)
    for head in heads:
        head[0, ..., 0] = -math.inf
        head[1, 2:, :, 0] = math.nan
        head[2, ..., 3:5] += 0.3
    empty, few, many = assert_decoded_as_on_the_cpu(device, model, heads, geometry, size, 0.0)
    assert 0 == empty < few < many


@pytest.mark.parametrize(("images", "size"), [(3, (1920, 1080)), (200, (96, 64))])
@pytest.mark.parametrize("threshold", [0.0, 0.98])
def test_large_images_and_batches(gpu, images, size, threshold):
    model = default_model(True)
    heads, geometry = random_heads(model, images, size, 2, logit_mean=-1.3 if threshold else 0)
    for head in heads:
        head[:, 0, 0, 0] = 3
    assert sum(assert_decoded_as_on_the_cpu("cuda", model, heads, geometry, size, threshold)) > 0
