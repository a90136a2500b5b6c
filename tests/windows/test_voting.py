import torch

from facedet_fast.windows.voting import vote


def test_many_agreeing_windows_outrank_one_confident_window():
    boxes = torch.tensor([[100.0, 100, 140, 140], [0, 0, 40, 40], [4, 0, 44, 40], [0, 8, 40, 48]])
    merged, scores = vote(boxes, torch.tensor([1.0, 0.8, 0.4, 0.4]).sqrt(), 7.0)
    torch.testing.assert_close(merged, torch.tensor([[1.0, 2, 41, 42], [100, 100, 140, 140]]))
    assert 1 > scores[0] > scores[1] > 0


def test_a_box_without_area_is_dropped():
    boxes = torch.tensor([[5.0, 5, 5, 9], [0, 0, 40, 40]])
    merged, _ = vote(boxes, torch.tensor([1.0, 0.5]), 7.0)
    assert merged.tolist() == [[0, 0, 40, 40]]
