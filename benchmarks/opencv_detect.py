"""`detect` as a script around OpenCV's YuNet. Usage: opencv_detect.py MODEL FOLDER REDUCTION"""

import sys
from pathlib import Path

import cv2
import numpy as np

FLAGS = {1: cv2.IMREAD_COLOR, 2: cv2.IMREAD_REDUCED_COLOR_2, 4: cv2.IMREAD_REDUCED_COLOR_4}


def read(path, reduction):
    if path.suffix == ".jpg":
        return cv2.imread(str(path), FLAGS[reduction])
    import pi_heif  # OpenCV reads no HEIC

    heif = pi_heif.open_heif(path, bgr_mode=True)  # it owns the frame's memory
    frame, scale = np.asarray(heif), 1 / reduction
    if reduction == 1:
        return frame.copy()
    return cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


model, folder, reduction = sys.argv[1:]
detector = cv2.FaceDetectorYN.create(model, "", (320, 320), 0.6, 0.45)
for path in sorted(Path(folder).iterdir()):
    frame = read(path, int(reduction))
    detector.setInputSize(frame.shape[1::-1])
    _, faces = detector.detect(frame)
    print(f"{path}: {0 if faces is None else len(faces)} faces")
