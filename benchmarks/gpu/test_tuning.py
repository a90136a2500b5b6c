"""Times every candidate of each choice in `kernels/tuned.json`."""

import functools

import pytest
import torch

import facedet_fast
from benchmarks.gpu.inputs import (
    DTYPES,
    FORMATS,
    LARGE_LAYERS,
    SMALL_LAYERS,
    THRESHOLD,
    in_turn,
    varied_detections,
    whole_layer,
)
from facedet_fast.kernels import conv, conv_tiles
from facedet_fast.ops import plan_cache

LAYERS = {f"large {name}": layer for name, layer in LARGE_LAYERS.items()}
LAYERS |= {f"small {name}": layer for name, layer in SMALL_LAYERS.items()}

# Large layers try these too. Some need Hopper's shared memory.
CHALLENGERS = [
    conv_tiles.Tile(*tile, pixels_first=pixels_first)
    for pixels_first, tiles in {
        False: [(128, 128, 4, 3), (128, 256, 8, 3), (64, 256, 4, 3), (64, 128, 4, 4, 64)],
        True: [
            *((256, 128, 8, 3), (128, 128, 8, 3), (128, 128, 4, 3), (128, 64, 4, 3)),
            *((64, 256, 8, 3), (64, 128, 4, 3), (64, 128, 4, 4, 64), (64, 64, 4, 3)),
        ],
    }.items()
    for tile in tiles
]
# Small, deep layers try these, whose few steps wait less for memory.
DEEP_CHALLENGERS = [
    conv_tiles.Tile(*tile)
    for tile in [(32, 16, 8, 3, 512), (16, 16, 4, 3, 512), (32, 32, 8, 4, 256)]
]


def challengers(name):
    if name.startswith("large"):
        return CHALLENGERS
    layer = LAYERS[name]
    return DEEP_CHALLENGERS if layer.inputs * layer.kernel**2 >= conv_tiles.DEEP else []


def candidates(name, tiles):
    if tiles[0] not in conv_tiles.SCALAR_TILES:
        tiles = [*tiles, *challengers(name)]
    return [tile for tile in tiles if tile.channels < 2 * LAYERS[name].outputs] or tiles


@pytest.fixture(autouse=True)
def fresh_plans():
    conv._plan.cache_clear()
    plan_cache._PLANS.clear()


@pytest.mark.parametrize("backend", ["triton", "cuda"])
@pytest.mark.parametrize("size", [100, 1000, 3000, 12_005, 30_000, 100_000])
def test_nms_backend(measure, shrink, need_backend, device, size, backend):
    need_backend(backend)
    count = shrink(size, size.bit_length())
    nms = functools.partial(facedet_fast.fast_nms, iou_threshold=THRESHOLD)
    scenes = [varied_detections(layout, count, device) for layout in ("clustered", "scattered")]
    boxes, scores = scenes[0][0]
    assert torch.equal(nms(boxes, scores, backend=backend).cpu(), nms(boxes.cpu(), scores.cpu()))
    alternating = [inputs for pair in zip(*scenes, strict=True) for inputs in pair]
    call = in_turn(functools.partial(nms, backend=backend), alternating)
    measure(str(size), backend, call, calls=2, tunes="nms")


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize(
    ("name", "nth"),
    [
        (name, nth)
        for name, layer in LAYERS.items()
        if layer.groups == 1  # the depthwise kernel has no tiles to choose from
        for nth in range(len(conv_tiles.VECTOR_TILES) + len(challengers(name)))
    ],
)
def test_tile(measure, shrink, device, monkeypatch, name, precision, memory_format, nth):
    tensors, options = whole_layer(LAYERS[name], precision, memory_format, device, shrink)
    convolve = functools.partial(facedet_fast.conv2d_unfold, *tensors, **options, backend="triton")
    chosen = []

    def nth_tile(layer, tiles):
        tiles = candidates(name, tiles)
        if nth >= len(tiles):
            pytest.skip("the layer has fewer tiles")
        chosen.extend([layer, tiles[nth]])
        return tiles[nth]

    with monkeypatch.context() as patch:
        patch.setattr(conv_tiles, "tuned_tile", nth_tile)
        result = convolve()
    expected = facedet_fast.conv2d_unfold(
        tensors[0][-1:].cpu(), *(tensor.cpu() for tensor in tensors[1:]), **options
    )
    assert torch.equal(result[-1:].cpu(), expected)

    for tensor in tensors:
        tensor.normal_()
    measure(*chosen, convolve, calls=10, rounds=1, tunes="tiles")
