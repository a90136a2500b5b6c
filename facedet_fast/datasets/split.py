"""Holding photographs out for validation."""

import random
from collections import defaultdict
from collections.abc import Sequence

from facedet_fast.datasets.photograph import Photograph


def hold_out(
    photographs: Sequence[Photograph], share: float, seed: int
) -> tuple[list[Photograph], list[Photograph]]:
    """Split into training photographs and at least `share` of them for validation.

    Folders stay whole, because the photographs of one event show the same people. A data set in a
    single folder is split by photograph.
    """
    if len(photographs) < 2:
        raise ValueError("training needs at least two labelled photographs: one is held out")
    folders = defaultdict(list)
    for photograph in photographs:
        folders[photograph.path.parent].append(photograph)
    groups = list(folders.values()) if len(folders) > 1 else [[one] for one in photographs]
    random.Random(seed).shuffle(groups)
    wanted = share * len(photographs)
    # A folder that would take far more than the share is held out only as a last resort.
    groups.sort(key=lambda group: max(len(group), wanted), reverse=True)
    validation = groups.pop()
    while len(validation) < wanted and len(groups) > 1:
        validation += groups.pop()
    return [photograph for group in groups for photograph in group], validation
