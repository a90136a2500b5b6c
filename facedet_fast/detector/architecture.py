"""The single-stage networks that `facedet-fast train` starts from."""

from collections.abc import Sequence

from facedet_fast.detector.head import (
    BASIC_CHANNELS,
    BASIC_OUTPUTS,
    LANDMARK_OUTPUTS,
    Calibration,
    channel_count,
)
from facedet_fast.detector.model import Head, Refiner, SingleStageModel
from facedet_fast.graph import IMAGE, Conv, Graph, ImageNode

# The first node reads RGB from 0 to 255 as (pixel - PIXEL_MEAN) / PIXEL_SCALE.
PIXEL_MEAN, PIXEL_SCALE = 128, 64


def default_model(landmarks: bool = False) -> SingleStageModel:
    """Dense 3x3 layers behind a stride-4 stem, in widths that fill the kernels' registers."""
    backbone = [
        *_down_to_stride_16(),
        Conv("down32", "stage16", 128, stride=2),
        *residual_block("early32", "down32", 128, inner=48),
        *residual_block("stage32", "early32", 128, inner=48),
    ]
    return model_on(backbone, "stage8", "stage16", "stage32", landmarks)


def default_refiner(outputs: Sequence[str]) -> Refiner:
    """The default model's first layers, so that it can start from theirs, and a dense one."""
    nodes = (
        *_down_to_stride_16(),
        Conv("dense", "stage16", 128, kernel=4, stride=4),
        head_node("head", "dense")._replace(channels=channel_count(outputs)),
    )
    return Refiner(
        Graph(nodes, ("head",), PIXEL_MEAN, PIXEL_SCALE),
        side=64,
        zoom=1.875,
        logit_share=0.5,
        box_share=0.7,
        candidate_share=0.1,
        small_face=24.0,
        least_extra_share=0.35,
        calibration=Calibration(gain=1.0, shift=0.0),
    )


def _down_to_stride_16() -> list[Conv]:
    return [
        Conv("stem", IMAGE, 32, kernel=4, stride=4),
        Conv("down8", "stem", 48, stride=2),
        Conv("stage8", "down8", 48),
        Conv("down16", "stage8", 96, stride=2),
        *residual_block("stage16", "down16", 96, inner=96),
    ]


def model_on(
    backbone: Sequence[ImageNode],
    stride8: str,
    stride16: str,
    stride32: str,
    landmarks: bool = False,
) -> SingleStageModel:
    """Pass context down from three named stages of a backbone, and score strides 16 and 8.

    The calibration and the threshold are those that focal loss usually needs, until training fits
    them.
    """
    neck = [
        Conv("context32", stride32, 96, kernel=1),
        Conv("merged16", stride16, 96, kernel=1, residual="context32"),
        Conv("neck16", "merged16", 64),
        head_node("head16", "neck16"),
        Conv("context16", "neck16", 32, kernel=1),
        Conv("merged8", stride8, 32, kernel=1, residual="context16"),
        Conv("neck8", "merged8", 32),
        head_node("head8", "neck8"),
    ]
    model = SingleStageModel(
        Graph((*backbone, *neck), ("head16", "head8"), PIXEL_MEAN, PIXEL_SCALE),
        # The heights overlap, so that no face falls between the heads.
        heads=(Head("head16", (24.0, 220.0)), Head("head8", (7.0, 36.0))),
        outputs=BASIC_OUTPUTS,
        calibration=Calibration(gain=2.5, shift=-1.25),
        threshold=0.65,
        smallest_face=12,
        level_heights=(30, 200),
    )
    return model.with_outputs(LANDMARK_OUTPUTS) if landmarks else model


def residual_block(name: str, input: str, channels: int, inner: int) -> list[Conv]:
    """Return two 3x3 nodes with `inner` channels between them, whose result is added to `input`."""
    return [
        Conv(f"{name}_inner", input, inner),
        Conv(name, f"{name}_inner", channels, residual=input),
    ]


def head_node(name: str, input: str) -> Conv:
    """Return a head that gives a score and a box."""
    return Conv(name, input, BASIC_CHANNELS, kernel=1, activation=None, batch_norm=False)
