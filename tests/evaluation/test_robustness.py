import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import nn

from facedet_fast import Detections
from facedet_fast.datasets import Photograph
from facedet_fast.detector.networks import load_network
from facedet_fast.evaluation.robustness import attack, measure_robustness, outcome
from facedet_fast.evaluation.robustness_attacks import blur, fgsm, pgd
from facedet_fast.evaluation.robustness_windows import FaceWindows, found_windows, labelled_windows
from facedet_fast.ops import modules
from facedet_fast.reports.robustness_page import magnified

EPSILON = 8 / 255
CHECKERS = (torch.arange(32)[:, None] + torch.arange(32)) % 2 * 2.0 - 1


def linear(weights, logit_at_grey):
    """A classifier whose best attack is known: against the sign of each weight."""
    layer = nn.Conv2d(3, 1, 32)
    layer.weight.data[:] = weights
    layer.bias.data[:] = logit_at_grey - layer.weight.sum() * 128 / 255
    return nn.Sequential(layer, nn.Flatten())


def grey(count):
    return FaceWindows(torch.full((count, 3, 32, 32), 128 / 255), np.arange(count))


def test_attacks_reach_the_optimum_of_a_linear_classifier_that_is_sure():
    classifier, windows = linear(CHECKERS, 1000), grey(2).pixels
    best = windows - EPSILON * CHECKERS
    torch.testing.assert_close(fgsm(classifier, windows, EPSILON), best)
    torch.testing.assert_close(pgd(classifier, windows, EPSILON, torch.Generator()), best)


def test_attacked_windows_are_pictures_within_epsilon():
    levels = torch.randint(256, (3, 3, 32, 32), generator=torch.Generator().manual_seed(0))
    for windows in attack(load_network("window"), levels / 255, 5, seed=0).values():
        torch.testing.assert_close(windows * 255, (windows * 255).round().clamp(0, 255))
        assert ((windows * 255).round() - levels).abs().max() == 5


def test_blur_is_gaussian():
    windows = torch.rand(2, 3, 32, 32)
    expected = gaussian_filter(windows.numpy(), 1.0, mode="mirror", radius=2, axes=(2, 3))
    torch.testing.assert_close(blur(windows), torch.from_numpy(expected))


def test_each_setting_is_scored_by_its_own_model(monkeypatch):
    calls, convolve = [], modules.conv2d_unfold
    monkeypatch.setattr(
        modules, "conv2d_unfold", lambda *a, **k: calls.append(a) or convolve(*a, **k)
    )
    # Blur erases the checkers that the attack follows, but not the weak dependence on brightness.
    network, second = linear(0.01 * CHECKERS + 0.004, 0.2), linear(-0.01 * CHECKERS, 0.2)
    result, examples = measure_robustness(network, second, grey(4))
    settings = result.direct, result.transfer, result.blur_unaware, result.blur_aware
    assert [setting["pgd"].success_rate for setting in settings] == [1, 0, 0, 1]
    assert result.direct["noise"].success_rate == 0
    assert [rates["fgsm"] for rates in result.by_epsilon.values()] == [0, 1, 1, 1, 1]
    after = torch.tensor(0.2 - 0.01 * 3072 * EPSILON).sigmoid().item()
    assert result.direct["fgsm"].confidence_after == pytest.approx(after, abs=1e-4)
    assert magnified(examples.pixels["fgsm"], examples.pixels["clean"]).unique().tolist() == [0, 1]
    assert any(arguments[0].requires_grad for arguments in calls)
    assert type(network[0]) is nn.Conv2d


def test_windows_that_were_never_faces_do_not_count():
    faces = grey(3)
    attacked = faces.pixels + torch.tensor([0.02, 0.04, 0.3]).view(3, 1, 1, 1)
    result = outcome(faces, attacked, torch.tensor([0.9, 0.7, 0.2]), torch.tensor([0.6, 0.1, 0.0]))
    assert (result.windows, result.success_rate) == (2, 0.5)
    sizes = result.linf, result.mean_perturbation, result.confidence_before, result.confidence_after
    assert sizes == pytest.approx((0.04, 0.03, 0.8, 0.35), abs=1e-6)
    assert outcome(faces, attacked, torch.zeros(3), torch.zeros(3)).success_rate is None
    with pytest.raises(ValueError, match="none of the 3 windows"):
        measure_robustness(linear(CHECKERS, -1), linear(CHECKERS, 1), faces)


def test_windows_are_centred_on_valid_faces(tmp_path):
    boxes = np.array([[40, 30, 78, 78], [0, 0, 38, 48], [100, 0, 110, 12]], np.float32)
    picture = Image.new("RGB", (120, 100))
    picture.paste("red", boxes[0].astype(int).tolist())
    picture.save(tmp_path / "a.png")
    labelled = Photograph(tmp_path / "a.png", boxes, np.array([False, True, False]))
    (window,) = labelled_windows([labelled], limit=9, seed=0).pixels
    assert window[0].sum().item() == pytest.approx(19 * 24, abs=1)
    torch.testing.assert_close(window, window.flip(1, 2))
    assert len(labelled_windows([labelled] * 5, limit=3, seed=0).pixels) == 3

    found = found_windows([picture] * 3, lambda _: Detections(boxes[::2], np.ones(2)), 40, seed=0)
    assert np.bincount(found.photographs).tolist() == [32, 8]
