"""A sheet of close-ups of a detector's mistakes."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from facedet_fast.datasets.photograph import Photograph
from facedet_fast.evaluation.mistakes import Mistake
from facedet_fast.images import load_image

_TILE, _GAP, _COLUMNS = 160, 4, 6
_CONTEXT = 2.0  # a tile's side over the box's longer side
_MISTAKE, _LABEL = (255, 64, 32), (0, 208, 255)


def mistake_sheet(mistakes: Sequence[Mistake], photographs: Sequence[Photograph]) -> Image.Image:
    """Numbered tiles, each with its mistake in red and the other labelled faces in blue."""
    step, rows = _TILE + _GAP, -(-len(mistakes) // _COLUMNS)
    sheet = Image.new("RGB", (step * min(len(mistakes), _COLUMNS), step * rows), "white")
    places = defaultdict(list)
    for place, mistake in enumerate(mistakes):
        places[mistake.photograph].append(place)
    for index, own in places.items():
        picture = load_image(photographs[index].path)
        for place in own:
            tile = _tile(picture, mistakes[place].box, photographs[index].boxes, place + 1)
            sheet.paste(tile, (place % _COLUMNS * step, place // _COLUMNS * step))
    return sheet


def _tile(picture: Image.Image, box: list[float], faces: np.ndarray, number: int) -> Image.Image:
    low, high = np.clip(np.reshape(box, (2, 2)), 0, picture.size)
    side = max(_CONTEXT * (high - low).max(), 24)
    corner = (low + high - side) / 2
    # Reduced first, because a transform only samples, and a large face would come out jagged.
    factor = max(1, int(side / _TILE))
    extent = (np.concatenate([corner, corner + side]) / factor).tolist()
    source = picture.reduce(factor) if factor > 1 else picture
    tile = source.transform(
        (_TILE, _TILE), Image.Transform.EXTENT, extent, Image.Resampling.BICUBIC
    )
    pen = ImageDraw.Draw(tile)
    boxes = ((np.vstack([faces, box]) - np.tile(corner, 2)) * (_TILE / side)).clip(-9, _TILE + 9)
    for face in boxes[:-1][(boxes[:-1, 2:] > boxes[:-1, :2]).all(axis=1)].tolist():
        pen.rectangle(face, outline=_LABEL)
    pen.rectangle(boxes[-1].tolist(), outline=_MISTAKE, width=2)
    font = ImageFont.load_default(14)
    pen.text((4, 2), str(number), "white", font, stroke_width=2, stroke_fill="black")
    return tile
