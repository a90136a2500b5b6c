"""`swap_convolutions` puts an existing model on our kernels, with the same state dict."""

import torch
from torch import nn

from facedet_fast import swap_convolutions

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 64, 3, 2, 1), nn.ReLU(), nn.Conv2d(64, 64, 3, padding=1))
images = torch.rand(2, 3, 112, 112)
expected = model(images)

model = swap_convolutions(model)
print(model)
print("the same outputs:", torch.allclose(model(images), expected, atol=1e-5))
model(images).square().mean().backward()  # it trains too
