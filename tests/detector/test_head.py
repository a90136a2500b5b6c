"""From heads to faces: the compiled decoder against plain PyTorch."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from facedet_fast import _core, reference
from facedet_fast.detector.architecture import default_model
from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.detector.head import (
    BASIC_OUTPUTS,
    EXTRA_OUTPUTS,
    LANDMARK_OUTPUTS,
    Calibration,
    Decoder,
    ExtraOutput,
)
from facedet_fast.detector.pyramid import pyramid_for
from facedet_fast.detector.single_stage import SingleStageNetwork, decode_boxes, decode_landmarks
from facedet_fast.graph import Grid

WIDTH, HEIGHT = 170, 220
SPREADS = [0.8, 0.3, 0.3, 0.2, 0.2] + [0.4] * 10


@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    threshold=st.sampled_from([0.0, 0.1, 0.5, 0.9, 1.0]),
    calibration=st.sampled_from([Calibration(2.5, -1.25), Calibration(0.7, 0.4)]),
    landmarks=st.booleans(),
)
def test_faces_are_decoded_suppressed_and_voted_on(
    run_cpu, seed, threshold, calibration, landmarks
):
    model, rng = default_model(landmarks), np.random.default_rng(seed)
    levels, geometry = pyramid_for(model, HEIGHT, WIDTH, 1.0)
    maps, boxes, scores, points = [], [], [], []
    for (level, head), where in zip(itertools.product(levels, model.heads), geometry, strict=True):
        shape = [model.graph.sides(side)[head.name] for side in level[:2]]
        cells = torch.tensor(rng.normal(size=(*shape, len(SPREADS))) * SPREADS).float()
        maps.append(cells[..., : model.graph.grids[head.name].channels].contiguous().numpy())
        grid = Grid(0, where.stride, where.centre)
        whole = decode_boxes(cells, *torch.tensor(np.indices(shape)), grid)
        heights = whole[..., 3] - whole[..., 1]
        clipped = whole.clamp(min=0).minimum(torch.tensor([WIDTH, HEIGHT] * 2))
        valid = (heights >= where.lowest) & (heights <= where.highest)
        valid &= (clipped[..., 2:] > clipped[..., :2]).all(-1)
        boxes.append(clipped[valid])
        scores.append((calibration.gain * cells[..., 0] + calibration.shift).sigmoid()[valid])
        points.append(decode_landmarks(cells, whole)[valid])
    boxes, scores, points = torch.cat(boxes), torch.cat(scores), torch.cat(points)
    kept = reference.fast_nms(boxes, scores, 0.35)
    kept = kept[scores[kept] > threshold]
    agrees = (reference.box_iou(boxes[kept], boxes) > 0.5) & (scores > scores[kept, None] / 2)
    shares = scores * agrees / (scores * agrees).sum(1, keepdim=True)

    decoder = Decoder(model.outputs, calibration)
    faces = decoder.detections(*decoder.native.decode(maps, geometry, WIDTH, HEIGHT, threshold))
    np.testing.assert_allclose(faces.scores, scores[kept], atol=1e-6)
    np.testing.assert_allclose(faces.boxes, shares @ boxes, atol=1e-3)
    if landmarks:
        expected = torch.einsum("kn,npc->kpc", shares, points)
        np.testing.assert_allclose(faces.landmarks, expected.numpy(), atol=1e-3, strict=True)
    else:
        assert faces.landmarks is None


def test_adding_landmarks_keeps_the_other_outputs_and_starts_at_the_mean_face():
    network, pixels = SingleStageNetwork(default_model()), torch.rand(2, 3, 64, 96) * 255
    network(pixels)  # moves the BatchNorm statistics
    wider = network.eval().with_outputs(LANDMARK_OUTPUTS)
    assert list(wider.state_dict()) == list(network.state_dict())
    for before, after in zip(network(pixels), wider(pixels), strict=True):
        torch.testing.assert_close(after[:, :5], before)
        eye, other_eye, nose, mouth, other_mouth = decode_landmarks(
            after[0, :, 0, 0], torch.tensor([0.0, 0, 1, 1])
        )
        assert 0 < eye[0] < mouth[0] < nose[0] < other_mouth[0] < other_eye[0] < 1
        assert 0 < eye[1] < nose[1] < mouth[1] < 1
    torch.testing.assert_close(wider.with_outputs(BASIC_OUTPUTS).state_dict(), network.state_dict())


def test_a_new_output_needs_only_its_row_in_the_table(monkeypatch):
    row = ExtraOutput(shape=(), decodings=(_core.Decoding.PLAIN,), initial=(0.25,))
    monkeypatch.setitem(EXTRA_OUTPUTS, "blur", row)
    monkeypatch.setattr("facedet_fast.detector.head.Detections", lambda *_, **extras: extras)
    network = SingleStageNetwork(default_model()).with_outputs((*LANDMARK_OUTPUTS, "blur")).eval()
    runner = CpuRunner(network.model, network.export([torch.rand(1, 3, 32, 32) * 255]), "float32")
    extras = runner.find_faces(np.zeros((40, 40, 3), np.uint8), 1.0, 0.0, 1)
    assert len(extras["blur"]) == len(extras["landmarks"]) > 0
    np.testing.assert_allclose(extras["blur"], 0.25)


def test_a_heads_width_must_match_its_outputs():
    with pytest.raises(ValueError, match="head 'head16' has 15 channels, not 5"):
        replace(default_model(landmarks=True), outputs=("score", "box"))


@pytest.mark.parametrize(
    ("size", "step", "first"),
    [((32, 64), 1.0, (64, 128)), ((32, 65), 1.0, (32, 65)), ((32, 64), 2.0, (16, 32))],
)
def test_a_thumbnail_is_doubled_unless_another_size_was_asked_for(size, step, first):
    model = default_model()
    assert pyramid_for(replace(model, thumbnail_side=64), *size, step).levels[0][:2] == first
    assert pyramid_for(model, *size, step).levels[0].step == step
