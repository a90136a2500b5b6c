"""The network that a run starts from."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from facedet_fast.detector.architecture import default_model, default_refiner
from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.detector.head import Calibration
from facedet_fast.detector.model import REFINER_PREFIX, SingleStageModel, WindowModel
from facedet_fast.detector.networks import load_network
from facedet_fast.detector.refiner_network import RefinerNetwork
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.detector.weights import MODELS, SINGLE_STAGE, Weights, model_of, read_weights
from facedet_fast.ops.iou import match_boxes
from facedet_fast.training.backbone import pretrained_network
from facedet_fast.training.faces import POINTS
from facedet_fast.training.scenes import Scene
from facedet_fast.training.task import Model, Trained
from facedet_fast.windows.networks import WINDOW_NETWORKS

REFINER = "refiner"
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
        """Return this with those outputs added or dropped. Only a first stage can change them."""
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

    `model` is `REFINER` or one of `MODELS`; by default that of `weights`, or the single-stage one.
    """
    if model == REFINER:
        if not weights:
            raise ValueError("a refiner needs --init, with the weights whose faces it is to refine")
        return _refiner_start(read_weights(weights))
    architecture = MODELS[model or "single-stage"]
    if weights:
        file = read_weights(weights)
        if model and file.architecture != architecture:
            raise ValueError(f"{weights} holds a {file.architecture}, not a {model}")
        network = load_network(file)
        if not isinstance(network, SingleStageNetwork):
            return Start(file.architecture, model_of(file), network, weights=file)
        if network.refiner:  # it would overrule what the first stage is about to learn
            network = network.with_outputs(network.model.outputs)
        return Start(file.architecture, network.model, network, weights=file)
    if architecture != SINGLE_STAGE:
        if backbone:
            raise ValueError(f"a backbone is for the single-stage model, not {model}")
        return Start(architecture, WindowModel(architecture), WINDOW_NETWORKS[architecture]())
    if backbone:
        network, pretrained = pretrained_network(backbone)
        return Start(architecture, network.model, network, pretrained)
    network = SingleStageNetwork(default_model())
    return Start(architecture, network.model, network)


def _refiner_start(file: Weights) -> Start:
    """The file's own refiner, or a new one with those layers of its first stage that fit."""
    first_stage = load_network(file)
    if not isinstance(first_stage, SingleStageNetwork):
        raise ValueError(f"{file.path} holds a window model, which cannot have a refiner")
    model = first_stage.model
    refiner = default_refiner(model.outputs)
    if (own := model.refiner) and first_stage.refiner:
        if own.logit_share == own.box_share == 0:  # as `keep_landmark_refiner` left it
            own = replace(refiner, graph=own.graph, side=own.side, zoom=own.zoom)
        return Start(REFINER, replace(model, refiner=own), first_stage.refiner, weights=file)
    network = RefinerNetwork(refiner, model.outputs)
    for node, theirs in zip(refiner.graph.nodes, model.graph.nodes, strict=False):
        if node != theirs:
            break
        trained = first_stage.get_submodule(node.name).state_dict()
        network.get_submodule(node.name).load_state_dict(trained)
    return Start(REFINER, replace(model, refiner=refiner), network, weights=file)


def keep_landmark_refiner(trained: Trained, weights: Weights) -> Trained:
    """Give a first stage the refiner of the `weights` that it started from, for landmarks alone.

    The refiner has not seen the new labels, so it must have no say in scores or boxes.
    """
    before, model = model_of(weights), trained.model
    assert isinstance(before, SingleStageModel)
    assert isinstance(model, SingleStageModel)
    if model.refiner or not before.refiner:
        return trained
    silent = replace(before.refiner, logit_share=0, box_share=0, candidate_share=1)
    model = replace(model, refiner=replace(silent, calibration=Calibration(gain=1, shift=0)))
    own = {key: value for key, value in weights.tensors.items() if key.startswith(REFINER_PREFIX)}
    return trained._replace(model=model, tensors=trained.tensors | own)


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
