"""A single-stage network on a pretrained ResNet-18 or ResNet-34."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from facedet_fast.detector.architecture import PIXEL_MEAN, PIXEL_SCALE, model_on
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.graph import IMAGE, Conv, MaxPool

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def pretrained_network(path: Path) -> tuple[SingleStageNetwork, list[str]]:
    """Return new heads on the backbone in `path`, and the names of the backbone's layers.

    The file is safetensors, with the tensor names of timm and torchvision.
    """
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such backbone file")
    try:
        tensors = safetensors.torch.load_file(path)
        if "layer1.0.conv3.weight" in tensors:
            raise KeyError("it has bottleneck blocks")
        _take_our_pixels(tensors)
        layers, origins, stages = _resnet_layers(tensors)
        network = SingleStageNetwork(model_on(layers, stages[1], stages[2], stages[3]))
        for name, (conv, norm) in origins.items():
            module = network.get_submodule(name)
            module.get_submodule("conv").load_state_dict(_below(conv, tensors))
            module.get_submodule("norm").load_state_dict(_below(norm, tensors))
    except (safetensors.SafetensorError, KeyError, RuntimeError) as error:
        raise ValueError(
            f"{path}: not a ResNet-18 or ResNet-34 in safetensors, as timm saves them ({error})"
        ) from error
    return network, list(origins)


def _resnet_layers(
    tensors: dict[str, Tensor],
) -> tuple[list[Conv | MaxPool], dict[str, tuple[str, str]], list[str]]:
    """Return the layers, the convolution and norm that each loads, and each stage's last layer."""
    layers: list[Conv | MaxPool] = []
    origins, stages = {}, []

    def add(conv: str, norm: str, source: str, **options: Any) -> str:
        name, kernel = conv.replace(".", "_"), tensors[f"{conv}.weight"]
        layers.append(Conv(name, source, len(kernel), kernel.shape[-1], **options))
        origins[name] = conv, norm
        return name

    stem = add("conv1", "bn1", IMAGE, stride=2)
    layers.append(MaxPool("pool", stem))
    for stage in range(1, 5):
        blocks = {name.split(".")[1] for name in tensors if name.startswith(f"layer{stage}.")}
        for nth in range(max(len(blocks), 1)):
            block, source = f"layer{stage}.{nth}", layers[-1].name
            stride, residual = 2 if stage > 1 and nth == 0 else 1, source
            if stride == 2:
                names = f"{block}.downsample.0", f"{block}.downsample.1"
                residual = add(*names, source, stride=2, activation=None)
            inner = add(f"{block}.conv1", f"{block}.bn1", source, stride=stride)
            add(f"{block}.conv2", f"{block}.bn2", inner, residual=residual)
        stages.append(layers[-1].name)
    return layers, origins, stages


def _take_our_pixels(tensors: dict[str, Tensor]) -> None:
    """Move the difference between ImageNet's normalisation and ours into the first layer."""
    mean, std = (255 * torch.tensor(v).view(3, 1, 1) for v in (_IMAGENET_MEAN, _IMAGENET_STD))
    kernel = tensors["conv1.weight"].float() / std
    shift = (kernel * (PIXEL_MEAN - mean)).sum(dim=(1, 2, 3))
    tensors["conv1.weight"] = kernel * PIXEL_SCALE
    tensors["bn1.running_mean"] = tensors["bn1.running_mean"] - shift


def _below(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}."
    return {name[len(start) :]: value for name, value in tensors.items() if name.startswith(start)}
