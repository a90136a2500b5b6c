"""Training and validation splits: those that a data set comes with, and our own."""

import random
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from facedet_fast.datasets.photograph import Photograph

_SPLIT = re.compile(r"(?:obj_)?(train|val|test)(?:ing|id|idation)?(?:\d{4}|_data|_?set)?")


def split_named(name: str) -> str | None:
    """Return "train", "val" or "test" for a name such as `Valid` or `train2017`, or else None."""
    match = _SPLIT.fullmatch(name.lower())
    return match[1] if match else None


def choose_split(present: Collection[str], split: str, source: Path) -> str:
    """Return `split`, or the only one present. "test" stands in for an absent "val"."""
    wanted = split_named(split)
    for name in wanted, "test" if wanted == "val" else None:
        if name and name in present:
            return name
    if len(present) > 1:
        raise ValueError(f"{source}: has no {split!r} split, only {' and '.join(sorted(present))}")
    return next(iter(present))


def files_of_split(root: Path, files: list[Path], split: str) -> list[Path]:
    """Return the label files of one split, where their paths below `root` name several."""
    groups = defaultdict(list)
    for path in files:
        words = [*path.relative_to(root).parts[:-1]]
        words += re.split(r"[\W_]", path.stem) if path.suffix.lower() == ".json" else []
        groups[next(filter(None, map(split_named, words)), "")].append(path)
    if len(groups.keys() - {""}) < 2:
        return files
    if "" in groups:
        raise ValueError(f"{groups[''][0]}: is in none of the splits of {root}; name one of them")
    return groups[choose_split(groups, split, root)]


def hold_out(
    photographs: Sequence[Photograph], share: float, seed: int
) -> tuple[list[Photograph], list[Photograph]]:
    """Split into training photographs and at least `share` of them for validation.

    Folders stay whole, because the photographs of one event show the same people. A data set in a
    single folder is split by photograph, and Roboflow's augmented copies of one stay together.
    """
    if len(photographs) < 2:
        raise ValueError("training needs at least two labelled photographs: one is held out")
    folders, originals = defaultdict(list), defaultdict(list)
    for photograph in photographs:
        folders[photograph.path.parent].append(photograph)
        originals[photograph.path.name.partition(".rf.")[0]].append(photograph)
    groups = [[one] for one in photographs]
    if len(folders) > 1 or len(originals) > 1:
        groups = list(folders.values() if len(folders) > 1 else originals.values())
    random.Random(seed).shuffle(groups)
    wanted = share * len(photographs)
    # A folder that would take far more than the share is held out only as a last resort.
    groups.sort(key=lambda group: max(len(group), wanted), reverse=True)
    validation = groups.pop()
    while len(validation) < wanted and len(groups) > 1:
        validation += groups.pop()
    return [photograph for group in groups for photograph in group], validation
