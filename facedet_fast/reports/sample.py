"""The photograph that the demo and the benchmarks use."""

from pathlib import Path

from matplotlib import cbook
from PIL import Image

from facedet_fast.images import load_image


def sample_photograph() -> Image.Image:
    """Return the US Navy's public-domain portrait of Grace Hopper, which matplotlib ships."""
    return load_image(Path(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))))
