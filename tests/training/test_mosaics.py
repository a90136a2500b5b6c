import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from facedet_fast.datasets import MIRRORED_ORDER
from facedet_fast.detector.architecture import default_model
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.training import mosaics
from facedet_fast.training.colours import random_colours
from facedet_fast.training.faces import BOX, COLUMNS, POINTS, faces_in_tile
from facedet_fast.training.scenes import as_rgb, view_of
from facedet_fast.training.single_stage_task import SingleStageTask
from facedet_fast.training.targets import IGNORED, POSITIVE, assign_cells
from facedet_fast.training.warp import warp


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), size=st.tuples(*[st.integers(1, 40)] * 4))
def test_warp_equals_grid_sample(seed, size):
    rng = np.random.default_rng(seed)
    source, out = rng.integers(0, 256, (*size[:2], 3), np.uint8), np.empty(size[2:], np.uint32)
    affine = view_of(rng.uniform(0, 20, 2), (5, 5), rng.uniform(-2, 2, 2), rng.uniform(0, 7))
    colour, noise = random_colours(rng, 1)[0], rng.standard_normal(out.shape, np.float32)
    warp(out, source, affine, colour, noise / 2, 2.0)

    y, x = np.indices(out.shape) + 0.5
    grid = np.stack([x, y, np.ones_like(x)], -1) @ affine.T / source.shape[1::-1] * 2 - 1
    picture = torch.tensor(source - 128.0).permute(2, 0, 1)[None]
    sampled = F.grid_sample(picture, torch.tensor(grid)[None], align_corners=False)[0] + 128
    expected = sampled.permute(1, 2, 0).numpy() @ colour[:, :3].T + colour[:, 3] + noise[..., None]
    # Positions drift by up to 40 roundings of 2**-17, times 255 levels and the colour's gain.
    gain = abs(colour[:, :3]).sum(1).max()
    assert np.abs(as_rgb(out) - expected.clip(0, 255)).max() <= 0.5 + 0.2 * gain


def test_boxes_move_with_pixels(make_working_set, monkeypatch):
    monkeypatch.setattr(mosaics, "_RECOLOURED_SHARE", 0)
    monkeypatch.setattr(mosaics, "_OCCLUDED_SHARE", 0.0)
    source, rng = mosaics.Mosaics(make_working_set((170, 120, 227, 192))), np.random.default_rng(0)
    errors = []
    pictures = np.empty((24, mosaics.SIDES[0], mosaics.SIDES[0]), np.uint32)
    shown = source.draw(rng, pictures)
    tables = np.split(shown.faces, shown.face_starts[1:-1])
    for words, faces, tiles in zip(pictures, tables, shown.tiles, strict=True):
        for left, top, right, bottom in tiles[:, mosaics.REGION].astype(int):
            white = as_rgb(words)[top:bottom, left:right, 0] > 200
            boxes = faces[:, :4] - [left, top, left, top]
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
        [[x - 0.4 * height, y - height / 2, x + 0.4 * height, y + height / 2, not ignored]]
    )
    seen = set()
    model = default_model()
    for name, heights in model.heads:
        stride = model.graph.grids[name].stride
        roles, owners = np.zeros((32, 32), np.uint8), np.full((32, 32), -1)
        assign_cells(roles, owners, face, stride, 2.0, heights, stride == 8)
        cells = np.argwhere(roles == POSITIVE)
        assert (np.abs(cells * stride + 2 - [y, x]) <= 1.501 * stride).all()
        assert (owners[roles == POSITIVE] == 0).all()
        seen |= set(roles.ravel().tolist())
    assert (POSITIVE in seen, IGNORED in seen) == (not ignored, ignored)


@pytest.mark.parametrize("scores", [None, np.float32([0.9])])
def test_a_false_face_is_mined_where_it_is_seen_unless_a_model_labelled(make_working_set, scores):
    network = SingleStageNetwork(default_model())
    task = SingleStageTask(network, make_working_set((170, 120, 227, 192), scores=scores), [])
    affine = view_of((300, 50), (34, 18), (2, 2))
    tiles = np.array([[[0, 0, 64, 64, *affine.flat, 0, 2.0, False]]])
    shown = mosaics.Shown(np.zeros((0, COLUMNS), np.float32), np.array([0, 0]), tiles)
    outputs = [torch.full((1, 5, side, side), -9.0) for side in (4, 8)]
    outputs[0][0, 0, 1, 2] = 3  # centred at (34, 18)
    task.review(outputs, task.targets_of(shown, 64))
    expected = [pytest.approx([0, 300, 50, 2])] if scores is None else []
    assert task.state()["mined"].tolist() == expected


UPRIGHT = np.float32([[[185, 145], [212, 145], [199, 160], [188, 175], [209, 175]]])


@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize("degrees", [0, 40, 180])
def test_landmarks_move_with_pixels_and_a_mirror_swaps_them(make_scene, mirror, degrees):
    points = UPRIGHT.copy()
    points[0, 3] = np.nan
    scene = make_scene((170, 120, 227, 192), landmarks=points)
    affine = view_of((200, 150), (60, 70), (mirror * 1.5, 1.4), np.radians(degrees))
    (face,) = faces_in_tile(scene.faces, affine, (100, 20, 228, 148))
    in_scene = (face[POINTS].reshape(5, 2) - [100, 20]) @ affine[:, :2].T + affine[:, 2]
    np.testing.assert_allclose(
        in_scene, points[0, MIRRORED_ORDER if mirror < 0 else range(5)], 1e-5
    )
    assert (face[BOX][:2] < face[POINTS][:2]).all()
    assert (face[POINTS][0] < face[POINTS][2]) == (degrees < 90)


def test_both_ways_to_label_an_upside_down_face_teach_the_same(make_scene):
    turned = np.float32([397, 312]) - UPRIGHT
    for labels in turned, turned[:, MIRRORED_ORDER]:
        scene = make_scene((170, 120, 227, 192), landmarks=labels)
        assert scene.faces[0, POINTS].tolist() == turned.ravel().tolist()
