import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision

from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.graph import Level
from facedet_fast.training.backbone import pretrained_network


def test_a_resnet_keeps_its_features_and_runs_as_a_plan(tmp_path):
    resnet = torchvision.models.resnet18().eval()
    safetensors.torch.save_file(resnet.state_dict(), tmp_path / "resnet")
    network, pretrained = pretrained_network(tmp_path / "resnet")
    assert len(pretrained) == 20
    pixels = torch.randint(256, (1, 3, 70, 61), dtype=torch.uint8)
    normalised = torchvision.transforms.functional.normalize(
        pixels / 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    )
    stem = torch.nn.Sequential(*list(resnet.children())[:3])(normalised)
    features = network.eval().features(pixels.float())
    # The two pad with slightly different greys.
    torch.testing.assert_close(features["conv1"][..., 2:-2, 2:-2], stem[..., 2:-2, 2:-2])
    rest = torch.nn.Sequential(*list(resnet.children())[3:8])(features["conv1"])
    torch.testing.assert_close(features["layer4_1_conv2"], rest)

    tensors = network.export([pixels])
    network.load_state_dict({name: torch.tensor(v) for name, v in tensors.items()}, strict=False)
    runner = CpuRunner(network.model, tensors, "auto")
    heads = runner.network.outputs(pixels[0].permute(1, 2, 0).numpy(), (Level(70, 61, 1),), 2)
    for head, expected in zip(heads, network(pixels.float()), strict=True):
        np.testing.assert_allclose(head, expected[0].permute(1, 2, 0).detach(), atol=1e-4)
    with pytest.raises(ValueError, match="needs a network without a backbone"):
        CpuRunner(network.model, tensors, "int8")
