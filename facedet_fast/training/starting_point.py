"""The network that a run starts from."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from facedet_fast.detector.architecture import default_model
from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.detector.model import SingleStageModel, WindowModel
from facedet_fast.detector.networks import load_network
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.detector.weights import MODELS, SINGLE_STAGE, Weights, model_of, read_weights
from facedet_fast.ops.iou import match_boxes
from facedet_fast.training.backbone import pretrained_network
from facedet_fast.training.faces import POINTS
from facedet_fast.training.scenes import Scene
from facedet_fast.training.task import Model
from facedet_fast.windows.networks import WINDOW_NETWORKS

# A detection lends its landmarks to a labelled face if it scores and overlaps this much.
_LENDING_SCORE, _LENDING_IOU = 0.3, 0.5


class Start(NamedTuple):
    """A network, and where it came from."""

    architecture: str
    model: Model
    network: nn.Module
    pretrained: Sequence[str] = ()  # the names of a backbone's layers
    weights: Weights | None = None

    def with_landmarks(self, wanted: bool) -> "Start":
        """Return this with those outputs added or dropped. A window network cannot have them."""
        network = self.network
        if not isinstance(network, SingleStageNetwork):
            return self
        outputs = [name for name in network.model.outputs if name != "landmarks"]
        network = network.with_outputs((*outputs, "landmarks") if wanted else tuple(outputs))
        return self._replace(model=network.model, network=network)

    @property
    def has_landmarks(self) -> bool:
        return isinstance(self.model, SingleStageModel) and "landmarks" in self.model.outputs


def starting_point(model: str | None, weights: str | Path | None, backbone: Path | None) -> Start:
    """Load `weights`, or else put new heads on `backbone`, or else make a new network.

    `model` is one of `MODELS`; by default that of `weights`, or the single-stage one.
    """
    architecture = MODELS[model or "single-stage"]
    if weights:
        file = read_weights(weights)
        if model and file.architecture != architecture:
            raise ValueError(f"{weights} holds a {file.architecture}, not a {model}")
        return Start(file.architecture, model_of(file), load_network(file), weights=file)
    if architecture != SINGLE_STAGE:
        if backbone:
            raise ValueError(f"a backbone is for the single-stage model, not {model}")
        return Start(architecture, WindowModel(architecture), WINDOW_NETWORKS[architecture]())
    if backbone:
        network, pretrained = pretrained_network(backbone)
        return Start(architecture, network.model, network, pretrained)
    network = SingleStageNetwork(default_model())
    return Start(architecture, network.model, network)


def lend_landmarks(weights: Weights, scenes: Sequence[Scene]) -> None:
    """Label the scenes' faces with the landmarks that `weights` find.

    Fine-tuning on boxes alone would otherwise move the features from under the landmark outputs.
    """
    model = model_of(weights)
    assert isinstance(model, SingleStageModel)
    runner = CpuRunner(model, weights.tensors, "auto")
    for scene in scenes:
        if len(scene.faces) == 0:
            continue
        found = runner.find_faces(scene.pixels, 1.0, _LENDING_SCORE, torch.get_num_threads())
        assert found.landmarks is not None
        _, nearest, overlaps = match_boxes(scene.boxes, found.boxes)
        matched = np.flatnonzero(overlaps >= _LENDING_IOU)
        scene.faces[matched, POINTS] = found.landmarks[nearest[matched]].reshape(-1, 10)
