"""Images that another thread can read later, whatever their owner does with them meanwhile."""

import io
from collections import Counter
from collections.abc import Sequence

import numpy as np

from facedet_fast.images.arrays import is_tensor
from facedet_fast.images.limits import check_size
from facedet_fast.images.loading import ImageSource, load_image, load_pixels
from facedet_fast.images.opening import is_encoded, is_file, open_encoded, open_image


def snapshot(source: ImageSource, bgr: bool = False) -> ImageSource:
    """Return a copy of `source`. A file is read, but not decoded.

    Raises:
        OSError, TypeError, ValueError: as `load_pixels` does.
    """
    if is_encoded(source):
        with open_encoded(source) as (file, name):
            with open_image(file, name):  # so that a film, say, is refused before it is read whole
                file.seek(0)
            copy = io.BytesIO(file.read())
        copy.name = name
        return copy
    if is_tensor(source):
        if source.ndim >= 2:
            check_size(*source.shape[:-3:-1])
        return source.detach().clone()
    if isinstance(source, np.ndarray):
        if source.ndim >= 2:
            check_size(*source.shape[1::-1])
        return source.copy("K")
    return load_pixels(source, bgr=bgr)


def unshared(sources: Sequence[ImageSource]) -> list[ImageSource]:
    """Read each open file or PIL picture that is listed twice, or threads would share a file."""
    counts = Counter(map(id, sources))
    contents = {}
    for key, source in {id(one): one for one in sources if counts[id(one)] > 1}.items():
        if is_file(source):
            with open_encoded(source) as (file, _):
                contents[key] = file.read()
        elif getattr(source, "fp", None):
            load_image(source)
    return [contents.get(id(source), source) for source in sources]
