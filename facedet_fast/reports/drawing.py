"""Pictures with their faces marked."""

import io
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from facedet_fast.detections import Detections

_COLOUR = (0, 255, 64)


def draw_faces(picture: Image.Image, faces: Detections) -> Image.Image:
    """Return a copy of `picture` with each box and score, and none of its metadata."""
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
    return drawn


def save_as_new_file(picture: Image.Image, folder: Path, stem: str) -> Path:
    """Save `picture` in `folder` as `stem.jpg`, or as `stem-2.jpg` and so on if that is taken."""
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=90)
    path, number = folder / f"{stem}.jpg", 1
    while True:
        try:
            with path.open("xb") as file:
                file.write(encoded.getbuffer())
            return path
        except FileExistsError:
            number += 1
            path = folder / f"{stem}-{number}.jpg"
