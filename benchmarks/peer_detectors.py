"""YuNet and SCRFD from RGB pixels to `Detections`, for comparing accuracy."""

import cv2
import numpy as np
import onnxruntime

from facedet_fast import Detections, fast_nms

SCRFD_STRIDES, SCRFD_ANCHORS, SCRFD_NMS_IOU = (8, 16, 32), 2, 0.4
YUNET_NMS_IOU = 0.45


def padded(pixels):
    """Both need sides that are multiples of 32."""
    height, width, _ = pixels.shape
    return np.pad(pixels, ((0, -height % 32), (0, -width % 32), (0, 0)))


def yunet(path, threshold):
    network = cv2.FaceDetectorYN.create(str(path), "", (32, 32), threshold, YUNET_NMS_IOU)

    def detect(pixels):
        network.setInputSize(pixels.shape[1::-1])
        _, rows = network.detect(np.ascontiguousarray(pixels[..., ::-1]))
        rows = np.zeros((0, 15), np.float32) if rows is None else rows
        boxes = np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]])
        return Detections(boxes, rows[:, 14], rows[:, 4:14].reshape(-1, 5, 2))

    return detect


def scrfd(path, threshold):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # its file declares the outputs' sizes for 640x640
    session = onnxruntime.InferenceSession(path, options)

    def detect(pixels):
        blob = (padded(pixels).transpose(2, 0, 1)[None].astype(np.float32) - 127.5) / 128
        outputs = session.run(None, {session.get_inputs()[0].name: blob})
        boxes, points = [], []
        for nth, stride in enumerate(SCRFD_STRIDES):
            cells = np.indices((blob.shape[2] // stride, blob.shape[3] // stride), np.float32)
            centres = cells[::-1].reshape(2, -1).T.repeat(SCRFD_ANCHORS, axis=0)
            reach = outputs[3 + nth].reshape(-1, 4)
            boxes.append(stride * np.hstack([centres - reach[:, :2], centres + reach[:, 2:]]))
            points.append(stride * (centres[:, None] + outputs[6 + nth].reshape(-1, 5, 2)))
        boxes, scores = np.concatenate(boxes), np.concatenate(outputs[:3], axis=None)
        kept = fast_nms(boxes, scores, SCRFD_NMS_IOU, score_threshold=threshold)
        return Detections(boxes[kept], scores[kept], np.concatenate(points)[kept])

    return detect
