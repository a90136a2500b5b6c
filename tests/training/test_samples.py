import numpy as np
import pytest
import torch

from facedet_fast.training import augmentation
from facedet_fast.training.augmentation import augmented_crops, plain_crops
from facedet_fast.training.colours import SAME_COLOUR
from facedet_fast.training.mining import hardest_background
from facedet_fast.training.samples import (
    BACKGROUND,
    FACE,
    IGNORED,
    UNUSABLE,
    label_windows,
    random_background,
    windows_near_faces,
)
from facedet_fast.windows.offsets import decode_offsets, encode_offsets

BOX = (126, 116, 202, 212)
CENTRED = torch.tensor([100.0, 100, 228, 228])  # the window whose middle is exactly BOX


def shifted(*distances):
    return torch.stack([CENTRED + torch.tensor([x, 0, x, 0]) for x in distances])


def test_offsets_round_trip():
    windows, boxes = torch.tensor([[0.0, 0, 32, 32]]), torch.tensor([[16.0, -16, 32, 48]])
    offsets = encode_offsets(windows, boxes)
    torch.testing.assert_close(offsets[:, :2], torch.tensor([[0.25, 0]]))
    torch.testing.assert_close(offsets[:, 2:].exp(), torch.tensor([[0.5, 2]]))
    torch.testing.assert_close(decode_offsets(windows, offsets), boxes)
    assert decode_offsets(windows, offsets * 1000).isfinite().all()


def test_labels_have_an_ignore_band(make_scene):
    # IoU is (76 - shift) / (76 + shift): 1, 0.505, 0.490, 0.310, 0.299.
    samples = label_windows([make_scene(BOX)], 0, shifted(0, 25, 26, 40, 41))
    assert samples.labels.tolist() == [FACE, FACE, IGNORED, IGNORED, BACKGROUND]
    boxes = decode_offsets(samples.windows, samples.offsets)[:4]
    torch.testing.assert_close(boxes, torch.tensor([BOX] * 4).float())


def test_an_ignored_face_is_neither_face_nor_background(make_scene):
    samples = label_windows([make_scene(BOX, ignored=True)], 0, shifted(0, 30, 100))
    assert samples.labels.tolist() == [UNUSABLE, UNUSABLE, BACKGROUND]


def test_boxes_are_clipped_to_the_picture(make_scene):
    scene = make_scene((-10, 250, 50, 320), (500, 0, 560, 70))
    assert scene.boxes[0].tolist() == [0, 250, 50, 300]
    assert scene.ignored.tolist() == [False, True]


def test_random_background_avoids_faces(make_scene):
    scenes = [make_scene(BOX), make_scene()]
    samples = random_background(scenes, 2000)
    assert 1800 < len(samples) < 2000
    assert (samples.labels == BACKGROUND).all()


@pytest.mark.parametrize("augmented", [False, True])
def test_boxes_move_with_pixels(make_scene, monkeypatch, augmented):
    monkeypatch.setattr(augmentation, "random_colours", lambda rng, count: [SAME_COLOUR] * count)
    monkeypatch.setattr(augmentation, "occlude", lambda images: images)
    scenes = [make_scene((170, 120, 227, 192))]
    samples = windows_near_faces(scenes, 400)
    crops, offsets = plain_crops(scenes, samples), samples.offsets
    if augmented:
        crops, offsets = augmented_crops(scenes, samples, np.random.default_rng(0))
    boxes = decode_offsets(torch.tensor([[0.0, 0, 32, 32]]), offsets)
    whole = ((boxes > 2) & (boxes < 30)).all(dim=1)
    columns = crops[whole].sum(dim=(1, 2))
    seen = (columns * (torch.arange(32) + 0.5)).sum(dim=1) / columns.sum(dim=1)
    labelled = boxes[whole][:, ::2].mean(dim=1)
    assert (labelled - 16).abs().mean() > 1
    assert (seen - labelled).abs().mean() < 0.3


def test_mining_returns_the_windows_that_were_scored(make_scene):
    scenes = [make_scene(BOX)]

    def brightness(images):
        return torch.nn.functional.avg_pool2d(images[:, :1], 32, stride=4)

    samples, logits = hardest_background(brightness, scenes, 0, count=200)
    assert samples.labels.tolist() == [BACKGROUND] * 200
    assert logits.tolist() == sorted(logits.tolist(), reverse=True)
    assert logits.min() < 0.9
    seen = plain_crops(scenes, samples).mean(dim=(1, 2, 3))
    torch.testing.assert_close(seen, logits, atol=0.02, rtol=0)
