"""Finding a data set's files, when the paths inside its labels are another machine's."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from facedet_fast.datasets.split import split_named
from facedet_fast.images import IMAGE_SUFFIXES, find_images
from facedet_fast.images.finding import COMMON_SUFFIXES
from facedet_fast.images.opening import RAW_SUFFIXES

# Folders that say what kind of file they hold, and so differ between a label and its image.
_KIND = re.compile(r"(jpeg)?images?|imgs?|photos|labels?|annotations?|annots?|anns?|xmls?", re.I)
_KNOWN_SUFFIXES = IMAGE_SUFFIXES | {".txt", ".xml"}


def dataset_images(folder: Path) -> list[Path]:
    """Return the pictures below `folder`, without the originals that lie beside their exports.

    Labels go by the stem, so `a.cr2`, `a.heic` or `a.jpg.bak` beside `a.jpg` is the same picture.
    """
    images = find_images(folder)
    if all(path.suffix.lower() in COMMON_SUFFIXES for path in images):
        return images
    readable = {path.with_suffix("") for path in images if path.suffix.lower() not in RAW_SUFFIXES}
    common = {path for path in images if path.suffix.lower() in COMMON_SUFFIXES}
    exported = common | {path.with_suffix("") for path in common}

    def is_original(path: Path) -> bool:
        others = readable if path.suffix.lower() in RAW_SUFFIXES else exported
        return path not in common and path.with_suffix("") in others

    return [path for path in images if not is_original(path)]


def enclosing_folders(folder: Path) -> list[Path]:
    """Return `folder` and its parents up to the data set's root: `labels/val` has two."""
    folders = [folder]
    while True:
        last = folders[-1]
        # A linked folder goes by the link's name first, and then by its own.
        spellings = last, Path(os.path.abspath(last)), last.resolve()
        inner = [at for at in spellings if _KIND.fullmatch(at.name) or split_named(at.name)]
        if not inner or inner[0].parent in folders:
            return folders
        folders.append(inner[0].parent)


class ImageFinder:
    """Finds the image that a label means: in `images`, or else as near to `labels` as it is."""

    def __init__(self, labels: Path, images: Path | None) -> None:
        folders = [images] if images else enclosing_folders(labels)
        self._indexes = [_Index(folder) for folder in folders]

    def find(self, names: Sequence[str], place: str) -> Path:
        """Return the only image that fits one of `names`, which are tried in turn."""
        tied: list[Path] = []
        for index in self._indexes:
            for name in names:
                matches = index.matches(name) or index.matches(unquote(name))
                if len(matches) == 1:
                    return matches[0]
                tied = tied or matches
            if tied:
                raise ValueError(f"{place}: could mean {tied[0]} or {tied[1]}")
        raise ValueError(
            f"{place}: no image like {PureWindowsPath(names[0]).name!r} in "
            f"{self._indexes[-1].folder}; give the folder of the images, or remove this label"
        )


class _Index:
    """The images below a folder, by every ending of their paths."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def _endings(self) -> dict[tuple[str, ...], list[Path]]:
        endings = defaultdict(list)
        for path in dataset_images(self.folder):
            parts = _comparable(str(path.absolute()))
            for start in range(len(parts)):
                endings[parts[start:]].append(path)
        return endings

    @cached_property
    def _subfolders(self) -> set[str]:
        parents = {path.parent for paths in self._endings.values() for path in paths}
        below = (str(parent.relative_to(self.folder) / "image") for parent in parents)
        return {part for name in below for part in _comparable(name)[:-1]}

    def matches(self, name: str) -> list[Path]:
        parts = _comparable(name)
        for start in range(len(parts)):
            if found := self._endings.get(parts[start:]):
                # The folder is here and lacks the file, so a namesake is another photograph.
                if start and parts[start - 1] in self._subfolders:
                    return []
                depth = len(parts) - start
                return self._closest(found, PureWindowsPath(name), depth) if found[1:] else found
        return []

    def _closest(self, paths: list[Path], name: PureWindowsPath, depth: int) -> list[Path]:
        """Narrow down to the same spelling or suffix, and then to paths that add no folder."""
        paths = (
            [path for path in paths if path.name == name.name]
            or [path for path in paths if path.suffix.lower() == name.suffix.lower()]
            or paths
        )
        below = {path: _comparable(str(path.relative_to(self.folder))) for path in paths}
        return [path for path in paths if len(below[path]) <= depth] or paths


def _comparable(name: str) -> tuple[str, ...]:
    """Return a path's parts without what changes in transit: case, suffix and kind folders."""
    *folders, file = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    stem, _, suffix = file.rpartition(".")
    kept = (part for part in folders if part.strip(".") and not _KIND.fullmatch(part))
    return *kept, stem if f".{suffix}" in _KNOWN_SUFFIXES else file
