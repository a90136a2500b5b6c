import torch

from facedet_fast import share_features
from facedet_fast.detector.networks import load_network
from facedet_fast.reference import window_scores
from facedet_fast.windows.networks import STRIDE, WINDOW
from facedet_fast.windows.octaves import to_tensor


def test_shared_features_give_the_shipped_networks_scores_and_offsets(portrait):
    network, image = load_network("window"), to_tensor(portrait.resize((96, 112)))[None]
    shared, looped = share_features(network, WINDOW, STRIDE)(image), window_scores(network, image)
    torch.testing.assert_close(shared[:, 0].sigmoid(), looped[:, 0].sigmoid(), atol=1e-5, rtol=0)
    torch.testing.assert_close(shared[:, 1:], looped[:, 1:], atol=1e-5, rtol=0)


def test_shared_features_differ_from_the_shipped_networks_logits_only_by_rounding(portrait):
    network, image = (
        load_network("window").double(),
        to_tensor(portrait.resize((64, 75)))[None].double(),
    )
    shared = share_features(network, WINDOW, STRIDE)(image)
    torch.testing.assert_close(shared, window_scores(network, image), atol=1e-11, rtol=0)
