"""The evaluator against the known figures of YuNet-n, whose ONNX file FACEDET_YUNET names."""

import os
from pathlib import Path

import pytest

from facedet_fast.datasets import read_dataset
from facedet_fast.evaluation import evaluate, read_official_lists
from tests.evaluation.scenes import found

# By the number of validation photographs present.
KNOWN = {282: [0.907, 0.911, 0.813], 3226: [0.893, 0.885, 0.817]}


@pytest.mark.skipif("FACEDET_WIDER" not in os.environ, reason="FACEDET_WIDER is not set")
def test_wider_ap_of_yunet():
    cv2, root = pytest.importorskip("cv2"), Path(os.environ["FACEDET_WIDER"])
    model = Path(os.environ.get("FACEDET_YUNET", root / "../../peers/yunet_n_dynamic.onnx"))
    photographs = read_dataset(root, split="val")
    if not model.is_file() or len(photographs) not in KNOWN:
        pytest.skip("needs FACEDET_YUNET, and photographs on which its AP is known")
    yunet, detections = cv2.FaceDetectorYN.create(str(model), "", (32, 32), 0.02, 0.45, 10**5), []
    for one in photographs:
        pixels = cv2.imread(str(one.path))
        yunet.setInputSize(pixels.shape[1::-1])
        rows = yunet.detect(pixels)[1]
        rows[:, 2:4] += rows[:, :2]
        detections.append(found(rows[:, :4], rows[:, -1]))
    lists = read_official_lists(root / "ground_truth", photographs)
    ap = evaluate(photographs, detections, official_lists=lists).ap.wider
    assert list(ap.values()) == pytest.approx(KNOWN[len(photographs)], abs=0.003)
