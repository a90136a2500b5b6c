"""The lab's sliding-window detector, on shared features."""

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
    """Classify every window of every scale of a float [C,H,W] image, and merge the hits by NMS.

    Args:
        classifier: gives one logit, the logits of background and object, or a logit and four box
            offsets. One that ends in a sigmoid or a softmax is taken to give probabilities.
            For many images, pass what `share_features` returns, which is traced once.
        threshold: on the probability, which must be strictly above it.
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
