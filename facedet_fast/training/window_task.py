"""What the window network learns from in each round, and how it is judged."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from facedet_fast.detector.model import WindowModel
from facedet_fast.training.augmentation import augmented_crops, plain_crops
from facedet_fast.training.losses import window_loss
from facedet_fast.training.mining import EASY_LOGIT, hardest_background
from facedet_fast.training.samples import (
    FACE,
    SMALLEST_FACE,
    Samples,
    has_box,
    learnable,
    random_background,
    windows_near_faces,
)
from facedet_fast.training.scenes import Scene
from facedet_fast.training.task import Sample, Trained
from facedet_fast.training.working_set import WorkingSet
from facedet_fast.windows.networks import STRIDE, WINDOW
from facedet_fast.windows.offsets import decode_offsets
from facedet_fast.windows.sharing import share_features

# The make-up of a batch.
_NEAR_FACES, _MINED, _RANDOM = 128, 224, 32
# Scanning a scene costs about as much as a step, and this many keep it to a third of the run.
_SCANS_PER_STEP = 0.5
_MINED_PER_SCENE = 48
_MINED_POOL = 300_000
_VALIDATION_WINDOWS_PER_SCENE = 16


class WindowTask:
    """Teaches the window network with labels by IoU and hard-negative mining."""

    def __init__(
        self,
        model: WindowModel,
        network: nn.Module,
        training: WorkingSet,
        validation: Sequence[Scene],
    ) -> None:
        for name, scenes in ("training", training.scenes), ("held-out", validation):
            if not any(learnable(scene).any() for scene in scenes):
                raise ValueError(
                    f"the {name} photographs have no valid face at least {SMALLEST_FACE} px high"
                )
        self.model, self.network = model, network
        self._working_set, self._training = training, training.scenes
        self._validation = validation
        self._mined: Samples | None = None

    def batches(self, rng: np.random.Generator, steps: range) -> Iterator[Sequence[Tensor]]:
        self._working_set.move_to(steps.start)
        near_faces = self._from_each_data_set(windows_near_faces, len(steps) * _NEAR_FACES)
        background = self._from_each_data_set(random_background, len(steps) * _RANDOM)
        if self._mined is None:  # an untrained network has no opinion on what is hard
            mined = self._mined = background
        else:
            found = self._mine(round(len(steps) * _SCANS_PER_STEP))
            in_memory = torch.from_numpy(self._working_set.resident)[self._mined.scenes]
            mined = self._mined = Samples.join([*found, self._mined[in_memory]])[:_MINED_POOL]
        return (
            self._batch(
                rng, near_faces.draw(_NEAR_FACES), mined.draw(_MINED), background.draw(_RANDOM)
            )
            for _ in steps
        )

    def loss(self, outputs: Tensor, targets: Sequence[Tensor]) -> Tensor:
        return window_loss(outputs.float(), *(target.to(outputs.device) for target in targets))

    def review(self, outputs: Tensor, targets: Sequence[Tensor]) -> None:
        """Windows are mined between rounds instead."""

    def validate(self) -> Trained:
        recall = self._recall()
        tensors = {name: value.cpu().numpy() for name, value in self.network.state_dict().items()}
        return Trained(self.model, tensors, recall, f"recall {recall:.3f}")

    @torch.no_grad()
    def _recall(self) -> float:
        """Return the share of face windows that outscore all but one false window a photograph.

        Unlike a loss, this does not move when mining shifts every score down.
        """
        scenes, network = self._validation, self._network_on_cpu()
        shared = share_features(network, WINDOW, STRIDE)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # the same windows in every round
            samples = windows_near_faces(scenes, _VALIDATION_WINDOWS_PER_SCENE * len(scenes))
            false_logits = torch.cat(
                [hardest_background(shared, scenes, i, len(scenes))[1] for i in range(len(scenes))]
            )
        highest = false_logits.topk(min(len(scenes), len(false_logits))).values
        bar = highest[-1] if len(highest) == len(scenes) else EASY_LOGIT
        faces, face_logits = samples[samples.labels == FACE], [torch.empty(0)]
        for index in faces.scenes.unique().tolist():
            with scenes[index].loaded():
                crops = plain_crops(scenes, faces[faces.scenes == index])
            face_logits.append(network(crops)[:, 0])
        return (torch.cat(face_logits) > bar).sum().item() / max(len(faces), 1)

    def sheet(self, rng: np.random.Generator, count: int) -> list[Sample]:
        samples = self._from_each_data_set(windows_near_faces, 8 * count).draw(count)
        crops, offsets = augmented_crops(self._training, samples, rng)
        boxes = decode_offsets(torch.tensor([[0.0, 0, WINDOW, WINDOW]]), offsets)[:, None]
        pixels = crops.permute(0, 2, 3, 1).mul(255).round().byte()
        located = has_box(samples.labels)[:, None]
        return [
            (one.numpy(), box[shown].numpy(), np.empty((0, 5, 2)))
            for one, box, shown in zip(pixels, boxes, located, strict=True)
        ]

    def state(self) -> dict[str, Tensor]:
        return {} if self._mined is None else dict(vars(self._mined))

    def restore(self, state: dict[str, Tensor]) -> None:
        self._mined = Samples(**state) if state else None

    def _network_on_cpu(self) -> nn.Module:
        return copy.deepcopy(self.network).cpu()

    def _from_each_data_set(
        self, draw: Callable[[Sequence[Scene], int], Samples], count: int
    ) -> Samples:
        """Return about `count` samples of the scenes in memory, by their data sets' shares."""
        working_set, parts = self._working_set, []
        for nth, share in enumerate(working_set.shares):
            indices = np.flatnonzero(working_set.resident & (working_set.data_set_of == nth))
            samples = draw([self._training[i] for i in indices], math.ceil(share * count))
            parts.append(replace(samples, scenes=torch.from_numpy(indices)[samples.scenes]))
        return Samples.join(parts)

    def _mine(self, scans: int) -> list[Samples]:
        is_fully_labelled = [scene.is_fully_labelled for scene in self._training]
        indices = torch.from_numpy(np.flatnonzero(self._working_set.resident & is_fully_labelled))
        shared = share_features(self._network_on_cpu(), WINDOW, STRIDE)
        return [
            hardest_background(shared, self._training, index, _MINED_PER_SCENE)[0]
            for index in indices[torch.randperm(len(indices))[:scans]].tolist()
        ]

    def _batch(self, rng: np.random.Generator, *parts: Samples) -> Sequence[Tensor]:
        samples = Samples.join(parts)
        crops, offsets = augmented_crops(self._training, samples, rng)
        return crops, samples.labels, offsets
