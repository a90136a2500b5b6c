"""`share_features` scores every window of an image in one pass, as the classifier would singly."""

import torch
from torch import nn

from facedet_fast import share_features

torch.manual_seed(0)
classifier = nn.Sequential(
    *(nn.Conv2d(3, 32, 3, stride=2, padding=1), nn.ReLU()),
    *(nn.Conv2d(32, 64, 3, stride=2, padding=1), nn.ReLU()),
    *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 1)),
).eval()
image = torch.rand(1, 3, 224, 224)

scores = share_features(classifier, window=32, stride=4)(image)
print(f"{scores.numel():,} windows, as {list(scores.shape)}")
window = image[..., 40:72, 20:52]
print("the same score:", torch.allclose(scores[..., 10, 5], classifier(window), atol=1e-5))
