"""The whole detector as one standard ONNX graph, traced from its reference."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from facedet_fast.detector.detector import Detector
from facedet_fast.detector.head import BASIC_OUTPUTS
from facedet_fast.detector.networks import load_network
from facedet_fast.detector.pyramid import pyramid_for
from facedet_fast.detector.reference import ReferenceDetector
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.detector.weights import WeightsSource
from facedet_fast.images.limits import check_size
from facedet_fast.ops.nms import fast_nms

OPSET = 18  # the oldest that torch writes


def export_onnx(
    size: tuple[int, int],
    weights: WeightsSource = None,
    *,
    threshold: float | None = None,
    min_face: float | None = None,
) -> bytes:
    """Return an ONNX file that goes from `image`, uint8 RGB [H,W,3], to the faces in it.

    Its outputs are `boxes`, `scores` and, where the weights have them, `landmarks`, as in
    `Detections`. It needs the package onnxscript.

    Args:
        size: the image's width and height.
        weights, threshold, min_face: as for `Detector`.

    Raises:
        FileNotFoundError: there is no such weights file.
        ValueError: as for `Detector`; the model is not single-stage; or no face fits in `size`.
    """
    width, height = size
    check_size(width, height)
    settings = Detector(weights, threshold=threshold, min_face=min_face, precision="float32")
    network = load_network(weights)
    if not isinstance(network, SingleStageNetwork):
        raise ValueError("only a single-stage model can be exported, and this is a window model")
    step = settings.reduction
    levels = pyramid_for(network.model, height, width, step).levels
    if not levels:
        raise ValueError(f"a {width}x{height} image is too small for min_face={settings.min_face}")
    check_size(levels[0].columns, levels[0].rows)

    _fold_batch_norms(network)
    detector = ReferenceDetector(network, settings.threshold, step, fast_nms).eval()
    names = ["boxes", "scores", *network.model.outputs[len(BASIC_OUTPUTS) :]]
    image = torch.empty(height, width, 3, dtype=torch.uint8)
    with _quietly():
        program = torch.onnx.export(
            detector, (image,), output_names=names, opset_version=OPSET, verbose=False
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for output in graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "faces"
    del graph.value_info[:]  # torch's names for the counts, which a runtime would take as promises
    for part in graph, *graph.node, *graph.input, *graph.output, *graph.initializer:
        del part.metadata_props[:]  # stack traces, with this machine's paths
    return model.SerializeToString()


def _fold_batch_norms(network: SingleStageNetwork) -> None:
    """The exporter would not, as the levels share their weights."""
    for layer in list(network.modules()):
        conv, norm = getattr(layer, "conv", None), getattr(layer, "norm", None)
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            layer.conv, layer.norm = fuse_conv_bn_eval(conv, norm), nn.Identity()


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on its own internals, and on packages that this graph does not need."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.setLevel(level)
