"""Blurs the faces in a video, which PyAV (`pip install av`) reads and writes. The sound is dropped.

    python blur_video.py party.mkv blurred.mp4

Watch the result before you share it: a face that the detector misses in a frame stays sharp there.
"""

import argparse
from collections import deque
from collections.abc import Iterator

import av
import numpy as np
from PIL import Image, ImageFilter

from facedet_fast import Detections, Detector

MARGIN = 0.2  # of a box's side, for hair and ears


def upright(frame: av.VideoFrame) -> Image.Image:
    """Phones store a frame sideways, with the angle by which to turn it."""
    return frame.to_image().rotate(frame.rotation, expand=True)


def blur(picture: Image.Image, faces: Detections) -> None:
    for face in faces:
        side = max(face.box[2:] - face.box[:2])
        widened = face.box + MARGIN * side * np.array([-1, -1, 1, 1])
        box = widened.clip(0, picture.size * 2).astype(int).tolist()
        picture.paste(picture.crop(box).filter(ImageFilter.GaussianBlur(float(side) / 6)), box)


def blurred(source: av.container.InputContainer) -> Iterator[av.VideoFrame]:
    waiting = deque()  # the frames that the detector has read, and not yet answered for

    def pictures() -> Iterator[Image.Image]:
        for frame in source.decode(video=0):
            waiting.append((frame, picture := upright(frame)))
            yield picture

    detector = Detector(threshold=0.2)  # a missed face costs more than a blurred lamp
    for faces in detector.stream(pictures()):
        original, picture = waiting.popleft()
        blur(picture, faces)
        frame = av.VideoFrame.from_image(picture)
        frame.pts, frame.time_base = original.pts, original.time_base
        yield frame


def main(source_path: str, target_path: str) -> None:
    with av.open(source_path) as source, open(target_path, "xb") as file, av.open(file, "w") as to:
        video = source.streams.video[0]
        stream = to.add_stream("libx264", video.guessed_rate, time_base=video.time_base)
        codec = stream.codec_context
        for frame in blurred(source):
            if not codec.is_open:
                codec.width, codec.height = frame.width // 2 * 2, frame.height // 2 * 2  # for H.264
            to.mux(stream.encode(frame))
        to.mux(stream.encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Blur the faces in a video.")
    parser.add_argument("source")
    parser.add_argument("target", help="a new file")
    arguments = parser.parse_args()
    main(arguments.source, arguments.target)
