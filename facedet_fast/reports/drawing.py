"""Pictures with their faces marked."""

import io
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from facedet_fast.detections import Detections
from facedet_fast.files import write_new_file

_LONGEST_JPEG_SIDE = 65_500  # libjpeg's
_COLOUR = (0, 255, 64)
_LEFT, _RIGHT, _NOSE = (255, 48, 48), (0, 160, 255), (255, 224, 0)
_LANDMARK_COLOURS = _LEFT, _RIGHT, _NOSE, _LEFT, _RIGHT


def draw_faces(picture: Image.Image, faces: Detections) -> Image.Image:
    """Return a copy of `picture` with each box, score and landmark, and no metadata."""
    drawn = picture.copy()
    drawn.info.clear()
    pen = ImageDraw.Draw(drawn)
    thickness = max(2, round(max(picture.size) / 400))
    text_height = 6 * thickness
    font = ImageFont.load_default(text_height)
    for box, score in zip(faces.boxes.tolist(), faces.scores.tolist(), strict=True):
        pen.rectangle(box, outline=_COLOUR, width=thickness)
        corner = box[0], max(0, box[1] - text_height - thickness)
        pen.text(corner, f"{score:.2f}", _COLOUR, font, stroke_width=1, stroke_fill="black")
    if faces.landmarks is not None:
        for box, points in zip(faces.boxes.tolist(), faces.landmarks.tolist(), strict=True):
            radius = min(thickness, (box[3] - box[1]) / 30)  # or dots would hide a small face
            for point, colour in zip(points, _LANDMARK_COLOURS, strict=True):
                pen.circle(point, radius, colour)
    return drawn


def as_jpeg(picture: Image.Image) -> bytes:
    """Encode `picture`, or raise `ValueError` if it is too long for the format."""
    if max(picture.size) > _LONGEST_JPEG_SIDE:
        raise ValueError(f"a JPEG is at most {_LONGEST_JPEG_SIDE:,} pixels wide and high")
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=90)
    return encoded.getvalue()


def save_as_new_file(picture: Image.Image, folder: Path, stem: str) -> Path:
    """Save `picture` in `folder` as `stem.jpg`, or as `stem-2.jpg` and so on if that is taken."""
    return write_new_file(folder / f"{stem}.jpg", as_jpeg(picture))
