import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from facedet_fast.detector.layers import FACE_HEIGHTS, default_layers
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.training import mosaics
from facedet_fast.training.colours import SAME_COLOUR, random_colours
from facedet_fast.training.scenes import as_rgb, view_of
from facedet_fast.training.single_stage_task import SingleStageTask
from facedet_fast.training.targets import IGNORED, POSITIVE, assign_cells
from facedet_fast.training.warp import warp


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), size=st.tuples(*[st.integers(1, 40)] * 4))
def test_warp_equals_grid_sample(seed, size):
    rng = np.random.default_rng(seed)
    source, out = rng.integers(0, 2**32, size[:2], np.uint32), np.empty(size[2:], np.uint32)
    affine = view_of(rng.uniform(0, 20, 2), (5, 5), rng.uniform(-2, 2, 2), rng.uniform(0, 7))
    colour, noise = random_colours(rng, 1)[0], rng.standard_normal(out.shape, np.float32)
    warp(out, source, affine, colour, noise)

    y, x = np.indices(out.shape) + 0.5
    grid = np.stack([x, y, np.ones_like(x)], -1) @ affine.T / source.shape[::-1] * 2 - 1
    picture = torch.tensor(as_rgb(source) - 128.0).permute(2, 0, 1)[None]
    sampled = F.grid_sample(picture, torch.tensor(grid)[None], align_corners=False)[0] + 128
    expected = sampled.permute(1, 2, 0).numpy() @ colour[:, :3].T + colour[:, 3] + noise[..., None]
    # Positions have 8 fractional bits, each worth a level of noise, times the colour's gain.
    assert (
        np.abs(as_rgb(out) - expected.clip(0, 255)).max()
        <= 0.5 + 2.2 * abs(colour[:, :3]).sum(1).max()
    )


def test_boxes_move_with_pixels(make_scene, monkeypatch):
    monkeypatch.setattr(mosaics, "random_colours", lambda rng, count: [SAME_COLOUR] * count)
    monkeypatch.setattr(mosaics, "_OCCLUDED_SHARE", 0)
    source, rng = mosaics.Mosaics([make_scene((170, 120, 227, 192))]), np.random.default_rng(0)
    errors = []
    for _ in range(20):
        mosaic = source.draw(rng, mosaics.SIDES[0])
        for left, top, right, bottom in (tile.region for tile in mosaic.tiles):
            white = as_rgb(mosaic.words)[top:bottom, left:right, 0] > 200
            boxes = mosaic.faces[:, :4] - [left, top, left, top]
            whole = (boxes[:, :2] > 12).all(1) & (
                boxes[:, 2:] < np.array(white.shape[::-1]) - 12
            ).all(1)
            for box in boxes[whole]:
                seen = np.argwhere(white)[:, ::-1].mean(axis=0) + 0.5
                errors.append(np.abs(seen - (box[:2] + box[2:]) / 2).max())
                assert white.sum() < 1.1 * np.prod(box[2:] - box[:2])
    assert len(errors) > 40
    assert np.mean(errors) < 0.5


@settings(max_examples=200)
@given(
    height=st.floats(7.1, 219), x=st.floats(110, 140), y=st.floats(110, 140), ignored=st.booleans()
)
def test_every_face_in_range_has_a_cell_near_its_centre(height, x, y, ignored):
    face = np.float32(
        [[x - 0.4 * height, y - height / 2, x + 0.4 * height, y + height / 2, ignored]]
    )
    seen = set()
    for stride, heights in FACE_HEIGHTS.items():
        roles, boxes = np.zeros((32, 32), np.uint8), np.zeros((32, 32, 4), np.float32)
        assign_cells(roles, boxes, face, stride, 2.0, heights)
        cells = np.argwhere(roles == POSITIVE)
        assert (np.abs(cells * stride + 2 - [y, x]) <= 1.501 * stride).all()
        assert (boxes[roles == POSITIVE] == face[0, :4]).all()
        seen |= set(roles.ravel().tolist())
    assert (POSITIVE in seen, IGNORED in seen) == (not ignored, ignored)


def test_a_false_face_is_mined_where_the_scene_shows_it(make_scene):
    network = SingleStageNetwork(default_layers())
    task = SingleStageTask(network, [make_scene((170, 120, 227, 192))], [])
    affine = view_of((300, 50), (34, 18), (2, 2))
    tile = mosaics.Tile((0, 0, 64, 64), mosaics.Spot(0, 0, 0, 2.0), affine, mined=False)
    mosaic = mosaics.Mosaic(np.zeros((64, 64), np.uint32), np.zeros((0, 5), np.float32), [tile])
    outputs = [torch.full((1, 5, side, side), -9.0) for side in (4, 8)]
    outputs[0][0, 0, 1, 2] = 3  # centred at (34, 18)
    task.loss(outputs, [mosaic])
    assert task.state()["mined"].tolist() == [pytest.approx([0, 300, 50, 2])]
