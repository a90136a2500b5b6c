"""The torch module of any weights file."""

import torch
from torch import nn

from facedet_fast.detector.layers import Layer
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.detector.weights import SINGLE_STAGE, Weights, WeightsSource, read_weights
from facedet_fast.windows.networks import WINDOW_NETWORKS


def load_network(source: WeightsSource | Weights = None) -> nn.Module:
    """Return the torch module of a weights file or of a shipped model's name, in eval mode."""
    weights = source if isinstance(source, Weights) else read_weights(source)
    state = {
        name: torch.tensor(value)
        for name, value in weights.tensors.items()
        if not name.endswith(".ceiling")
    }
    try:
        # Initialising a network draws random numbers, which would disturb a seeded caller.
        with torch.random.fork_rng(devices=[]):
            if weights.architecture == SINGLE_STAGE:
                layers = [Layer(**fields) for fields in weights.header["layers"]]
                network: nn.Module = SingleStageNetwork(layers)
            else:
                network = WINDOW_NETWORKS[weights.architecture]()
        network.load_state_dict(state)
    except (KeyError, RuntimeError, TypeError) as error:
        raise weights.misfit(error) from error
    return network.eval()
