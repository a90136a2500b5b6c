"""From a trained network to the contents of its weights file."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from facedet_fast.detector.single_stage import SingleStageNetwork

Export = tuple[dict[str, Any], dict[str, np.ndarray]]  # a header and tensors


def state_arrays(network: nn.Module) -> dict[str, np.ndarray]:
    """Return a copy of the state dict."""
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}


@torch.no_grad()
def export_single_stage(network: SingleStageNetwork, batches: Iterable[Tensor]) -> Export:
    """Store the kernels in float16, with each channel's ceiling on `batches` for int8 to use."""
    tensors = {
        name: value.astype(np.float16) if value.ndim == 4 else value
        for name, value in state_arrays(network).items()
    }
    device = next(network.parameters()).device
    for pixels in batches:
        features = network.features(pixels.to(device).float())
        for layer in network.layers:
            if layer.kind == "relu":
                name = f"{layer.name}.ceiling"
                highest = features[layer.name].amax(dim=(0, 2, 3)).cpu().numpy()
                tensors[name] = np.maximum(highest, tensors.get(name, highest))
    return {"layers": [asdict(layer) for layer in network.layers]}, tensors
