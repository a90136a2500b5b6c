"""The torch module of any weights file."""

import torch
from torch import nn

from facedet_fast.detector.model import REFINER_PREFIX, SingleStageModel
from facedet_fast.detector.refining import refiner_plan
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.detector.weights import Weights, WeightsSource, model_of, read_weights
from facedet_fast.graph.folding import ACTIVATION_MAX, check_finite, fold
from facedet_fast.windows.networks import WINDOW_NETWORKS


def load_network(source: WeightsSource | Weights = None) -> nn.Module:
    """Return the torch module of a weights file or of a shipped model's name, in eval mode.

    Raises:
        FileNotFoundError, ValueError: naming the file and what is wrong with it.
    """
    weights = source if isinstance(source, Weights) else read_weights(source)
    model = model_of(weights)
    # Initialising a network draws random numbers, which would disturb a seeded caller.
    with weights.blamed(), torch.random.fork_rng(devices=[]):
        if isinstance(model, SingleStageModel):
            fold(model.graph, weights.tensors)  # only tensors that the file holds are allocated
            if model.refiner:
                refiner_plan(model.refiner, weights.tensors)
            network: nn.Module = SingleStageNetwork(model)
        else:
            network = WINDOW_NETWORKS[model.architecture]()
        state = {}
        for name, value in weights.tensors.items():
            if name.endswith(".running_var") and (value < 0).any():
                raise ValueError(f"{name!r} has a negative variance")
            is_left_out = name.startswith(REFINER_PREFIX) and not getattr(model, "refiner", None)
            if not is_left_out and not name.endswith(f".{ACTIVATION_MAX}"):
                state[name] = torch.tensor(check_finite(name, value))
        try:
            network.load_state_dict(state)
        except RuntimeError as error:
            raise ValueError(error) from error
    return network.eval()
