"""The compiled detector against the whole pipeline in naive PyTorch."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from facedet_fast.detector import Detector, reference
from facedet_fast.detector.architecture import default_model
from facedet_fast.detector.head import Decoder
from facedet_fast.detector.networks import load_network
from facedet_fast.detector.pyramid import pyramid_for


def assert_same_faces(faces, expected, pixels):
    assert {name for name, array in vars(faces).items() if array is not None} == set(expected)
    for name, wanted in expected.items():
        error = pixels / 100 if name == "scores" else pixels
        np.testing.assert_allclose(getattr(faces, name), wanted.numpy(), 0, error, strict=True)


@pytest.mark.parametrize("min_face", [None, 9, 17, 24])
@torch.no_grad()
def test_from_pixels_to_faces(run_cpu, portrait, min_face):
    picture = portrait.resize((301, 350))
    picture.paste(portrait.resize((85, 100)), (5, 240))
    detector = Detector(min_face=min_face, threshold=0.3, precision="float32")
    naive = reference.ReferenceDetector(load_network(), 0.3, detector.reduction)
    expected = naive(torch.tensor(np.array(picture)))
    assert len(expected["scores"]) >= 2
    assert_same_faces(detector(picture), expected, 0.01)


@settings(max_examples=10)
@given(
    seed=st.integers(0, 999),
    threshold=st.sampled_from([0.0, 0.3, 0.8, 1.0]),
    step=st.sampled_from([1.0, 0.8]),
    landmarks=st.booleans(),
)
def test_from_heads_whose_boxes_stray_far_from_their_cells(seed, threshold, step, landmarks):
    model, size, rng = default_model(landmarks), (170, 220), np.random.default_rng(seed)
    levels, geometry = pyramid_for(model, *size[::-1], step)
    heads = []
    for level in levels:
        for name, _ in model.heads:
            shape = [model.graph.sides(side)[name] for side in level[:2]]
            cells = rng.normal(size=(*shape, model.graph.grids[name].channels)) * 0.3
            cells[..., :3] *= 3, 8, 8
            heads.append(cells.astype(np.float32))
    decoder = Decoder(model.outputs, model.calibration)
    faces = decoder.detections(*decoder.native.decode(heads, geometry, *size, threshold))
    tensors = [torch.from_numpy(head) for head in heads]
    assert_same_faces(faces, reference.find_faces(model, tensors, geometry, size, threshold), 1e-3)
