"""What the window network learns from in each round, and how it is judged."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from facedet_fast.detector.networks import STRIDE, WINDOW, WINDOW_ARCHITECTURE
from facedet_fast.training.augmentation import augmented_crops, plain_crops
from facedet_fast.training.losses import window_loss
from facedet_fast.training.mining import EASY_LOGIT, hardest_background
from facedet_fast.training.samples import (
    FACE,
    SMALLEST_FACE,
    Samples,
    learnable,
    random_background,
    windows_near_faces,
)
from facedet_fast.training.scenes import Scene
from facedet_fast.windows.sharing import share_features

# The make-up of a batch.
_NEAR_FACES, _MINED, _RANDOM = 128, 224, 32
# Scanning a scene costs about as much as a step, and this many keep it to a third of the run.
_SCANS_PER_STEP = 0.5
_MINED_PER_SCENE = 48
_MINED_POOL = 300_000
_VALIDATION_WINDOWS_PER_SCENE = 16


class WindowTask:
    """Teaches the window network with the lab's labels and hard-negative mining."""

    architecture = WINDOW_ARCHITECTURE

    def __init__(self, training: Sequence[Scene], validation: Sequence[Scene]) -> None:
        for name, scenes in ("training", training), ("held-out", validation):
            if not any(learnable(scene).any() for scene in scenes):
                raise ValueError(
                    f"the {name} photographs have no valid face at least {SMALLEST_FACE} px high"
                )
        self._training = training
        self._validation = validation
        self._mined: Samples | None = None

    def batches(self, network: nn.Module, steps: int) -> Iterator[tuple[Tensor, ...]]:
        near_faces = windows_near_faces(self._training, steps * _NEAR_FACES)
        background = random_background(self._training, steps * _RANDOM)
        if self._mined is None:  # an untrained network has no opinion on what is hard
            mined = self._mined = background
        else:
            found = self._mine(network, round(steps * _SCANS_PER_STEP))
            mined = self._mined = Samples.join([*found, self._mined])[:_MINED_POOL]
        return (
            self._batch(near_faces.draw(_NEAR_FACES), mined.draw(_MINED), background.draw(_RANDOM))
            for _ in range(steps)
        )

    def loss(self, outputs: Tensor, *targets: Tensor) -> Tensor:
        return window_loss(outputs, *targets)

    @torch.no_grad()
    def validate(self, network: nn.Module) -> float:
        """Return the share of face windows that outscore all but one false window a photograph.

        Unlike a loss, this does not move when mining shifts every score down.
        """
        scenes = self._validation
        shared = share_features(network, WINDOW, STRIDE)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # the same windows in every round
            samples = windows_near_faces(scenes, _VALIDATION_WINDOWS_PER_SCENE * len(scenes))
            false_logits = torch.cat(
                [hardest_background(shared, scenes, i, len(scenes))[1] for i in range(len(scenes))]
            )
        highest = false_logits.topk(min(len(scenes), len(false_logits))).values
        bar = highest[-1] if len(highest) == len(scenes) else EASY_LOGIT
        face_logits = network(plain_crops(scenes, samples[samples.labels == FACE]))[:, 0]
        return (face_logits > bar).float().mean().item()

    def _mine(self, network: nn.Module, scans: int) -> list[Samples]:
        shared = share_features(network, WINDOW, STRIDE)
        return [
            hardest_background(shared, self._training, index, _MINED_PER_SCENE)[0]
            for index in torch.randperm(len(self._training))[:scans].tolist()
        ]

    def _batch(self, *parts: Samples) -> tuple[Tensor, ...]:
        samples = Samples.join(parts)
        crops, offsets = augmented_crops(self._training, samples)
        return crops, samples.labels, offsets
