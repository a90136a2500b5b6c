"""A sliding-window detector, on shared features."""

from collections.abc import Sequence

from torch import nn

from facedet_fast.detections import Detections
from facedet_fast.ops.arrays import Array, as_kind_of, as_tensor
from facedet_fast.ops.checks import check_arrays
from facedet_fast.ops.nms import fast_nms
from facedet_fast.windows.pyramid import scan_pyramid
from facedet_fast.windows.sharing import SharedFeatures, share_features


def sliding_window_detect(
    classifier: nn.Module | SharedFeatures,
    image: Array,
    window: int = 32,
    stride: int = 4,
    scales: Sequence[float] = (1.0,),
    threshold: float = 0.5,
    *,
    iou_threshold: float = 0.5,
) -> Detections:
    """Classify every window of every scale of an image, and merge the hits by NMS.

    Args:
        classifier: gives one logit, the logits of background and object, or a logit and four box
            offsets. One that ends in a sigmoid or a softmax is taken to give probabilities.
            For many images, pass what `share_features` returns, which is traced once.
        image: float [C,H,W], as a tensor or a NumPy array.
        window, stride: the side of a window, and the step between two, in each level's pixels.
        scales: the levels' sizes, relative to the image. It is resized bilinearly.
        threshold: on the probability, which must be strictly above it.
        iou_threshold: as in `fast_nms`.

    Returns:
        [K,4] "xyxy" boxes in the image's pixels and their [K] probabilities, of the image's kind.

    Raises:
        TypeError: if the image is not a dense array of floats.
        ValueError: for another shape, a scale that is not positive, or a classifier that
            `share_features` refuses.

    Example:
        >>> image = -torch.ones(1, 8, 16)
        >>> image[:, :, 8:] = 1
        >>> sliding_window_detect(nn.AvgPool2d(8), image, window=8).boxes.tolist()
        [[8.0, 0.0, 16.0, 8.0]]
    """
    check_arrays(image=image)
    if not isinstance(classifier, SharedFeatures):
        classifier = share_features(classifier, window, stride)
    elif (classifier.window, classifier.stride) != (window, stride):
        raise ValueError(
            f"window and stride are {window} and {stride}, but the classifier was shared "
            f"for {classifier.window} and {classifier.stride}"
        )
    scan = window, stride, scales, threshold, not classifier.gives_probabilities
    boxes, scores = scan_pyramid(classifier, as_tensor(image), *scan)
    kept = fast_nms(boxes, scores, iou_threshold)
    return Detections(as_kind_of(image, boxes[kept]), as_kind_of(image, scores[kept]))
