import pytest
from torch import nn

from facedet_fast import windows


def test_window_counts():
    assert 5 * windows.window_count(224, 224) == 12_005
    assert windows.window_count(224, 224, 32, 4, (1, 0.8, 0.6, 0.5, 0.4)) == 5112
    assert windows.window_count(256, 256, 24, 4, (1, 0.8, 0.6, 0.4)) == 7086
    assert windows.window_count(128, 128, 16, 8, (1, 0.75, 0.5)) == 395
    assert windows.window_count(10, 10) == 0


@pytest.mark.parametrize(
    ("layer", "side"),
    [
        ((32, 3, 1, 0, 1), 30),
        ((32, 3, 1, 1, 1), 32),
        ((32, 3, 2, 1, 1), 16),
        ((32, 3, 1, 2, 2), 32),
        ((224, 7, 2, 3, 1), 112),
    ],
)
def test_output_size(layer, side):
    assert windows.output_size(*layer) == side


def test_receptive_field():
    assert windows.receptive_field([(3, 1)] * 5) == (11, 1)
    assert windows.receptive_field([(7, 2), (3, 2)] + [(3, 1)] * 12) == (107, 4)
    assert [windows.receptive_field([(3, 2)] * n)[0] for n in (1, 2, 3, 4)] == [3, 7, 15, 31]
    assert windows.receptive_field([(3, 1, 2)]) == (5, 1)


def test_parameters_and_multiply_adds():
    plain = nn.Conv2d(64, 64, 3, padding=1)
    separable = nn.Sequential(nn.Conv2d(64, 64, 3, groups=64), nn.Conv2d(64, 64, 1))
    layers = plain, nn.Conv2d(64, 64, 3, groups=4), separable, nn.Conv2d(3, 64, 3)
    assert [windows.parameter_count(layer) for layer in layers] == [36_928, 9280, 4800, 1792]
    assert windows.multiply_adds(plain, (1, 64, 56, 56)) == 115_605_504
