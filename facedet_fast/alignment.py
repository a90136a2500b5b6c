"""The crops that face recognition models expect."""

from functools import lru_cache

import numpy as np

from facedet_fast import _core
from facedet_fast.detections import Detections, Face
from facedet_fast.images import ImageSource, is_tensor, load_pixels
from facedet_fast.ops.arrays import Array, as_kind_of, as_numpy
from facedet_fast.ops.checks import integer
from facedet_fast.ops.runtime import get_num_threads

# Where ArcFace and SFace expect the five landmarks, in a crop of 112 pixels.
_TEMPLATE_SIZE = 112
_TEMPLATE = (
    *((38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366)),
    *((41.5493, 92.3655), (70.7299, 92.2041)),
)
_LARGEST_SIZE = 4096


def align_faces(
    image: ImageSource, faces: Detections | Face, size: int = 112, *, bgr: bool = False
) -> Array:
    """Cut out each face, turned and scaled so that its landmarks lie where ArcFace expects them.

    The similarity transform is fitted by least squares. Sampling is bilinear, as in OpenCV's
    `warpAffine`, but a face that shrinks by 1.5 or more is averaged first, so that it does not
    alias. What lies outside the image is black.

    Args:
        image: the one in which the faces were found, of any kind that `Detector` takes.
        faces: with landmarks.
        size: the crops' side, up to 4,096. The template is scaled from 112.
        bgr: says that an array or tensor has OpenCV's order of channels.

    Returns:
        uint8 [K,size,size,3] in the image's order of channels, or [size,size,3] for one `Face`.
        It is a NumPy array, except that a tensor gives a tensor on its own device.

    Raises:
        ValueError: a face's landmarks are missing, coincide or are not finite, or `size` is out of
            range.
        OSError, TypeError, ValueError: the image cannot be read.

    Example:
        >>> from facedet_fast import Detector
        >>> image = np.zeros((480, 640, 3), np.uint8)
        >>> align_faces(image, Detector()(image)).shape
        (0, 112, 112, 3)
    """
    size = integer("size", size, 1)
    if size > _LARGEST_SIZE:
        raise ValueError(f"size must be at most {_LARGEST_SIZE:,}, got {size}")
    landmarks = _landmarks_of(faces)
    pixels = load_pixels(image, bgr=bgr)
    in_given_order = pixels[..., ::-1] if bgr else pixels
    crops = _core.align_faces(in_given_order, landmarks, template(size), size, get_num_threads())
    crops = crops[0] if isinstance(faces, Face) else crops
    return as_kind_of(image, crops).to(image.device) if is_tensor(image) else crops


@lru_cache(maxsize=16)
def template(size: int) -> np.ndarray:
    """Return the landmarks [5,2] of an aligned crop, read-only."""
    points = np.array(_TEMPLATE) * (size / _TEMPLATE_SIZE)
    points.flags.writeable = False
    return points


def _landmarks_of(faces: Detections | Face) -> np.ndarray:
    """Return float64 [K,5,2]."""
    if not isinstance(faces, (Detections, Face)):
        raise TypeError(f"faces must be Detections or a Face, got {type(faces).__name__}")
    if faces.landmarks is None:
        raise ValueError("faces have no landmarks: the weights that found them give none")
    given = as_numpy(faces.landmarks.double()) if is_tensor(faces.landmarks) else faces.landmarks
    landmarks = np.array(given, np.float64)
    landmarks = landmarks[None] if isinstance(faces, Face) else landmarks
    if landmarks.shape[1:] != (len(_TEMPLATE), 2):
        raise ValueError(f"landmarks must have shape [K,5,2], got {list(landmarks.shape)}")
    return landmarks
