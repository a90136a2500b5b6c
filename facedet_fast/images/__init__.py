"""Image input: which files are pictures, how each is turned, and what a viewer would see of it."""

from facedet_fast.images.arrays import is_tensor
from facedet_fast.images.finding import IMAGE_SUFFIXES, files_in, find_images
from facedet_fast.images.limits import MAX_PIXELS, check_size
from facedet_fast.images.loading import ImageSource, load_image, load_pixels
from facedet_fast.images.opening import open_image
from facedet_fast.images.orientation import Frame, read_frame

__all__ = [
    "IMAGE_SUFFIXES",
    "MAX_PIXELS",
    "Frame",
    "ImageSource",
    "check_size",
    "files_in",
    "find_images",
    "is_tensor",
    "load_image",
    "load_pixels",
    "open_image",
    "read_frame",
]
