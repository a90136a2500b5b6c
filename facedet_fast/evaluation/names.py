"""Finding a photograph by the path that another file gives for it."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from facedet_fast.datasets.photograph import Photograph


class PhotographNames:
    """Looks up paths that may be relative, absolute or from another machine.

    A path names a photograph if it ends with that photograph's path inside the data set, or else
    if it is the end of exactly one photograph's path. Letter case only settles a tie.
    """

    def __init__(self, photographs: Sequence[Photograph]) -> None:
        self._paths = [os.path.abspath(one.path) for one in photographs]
        self._parts = [_parts(path) for path in self._paths]
        folders = [os.path.dirname(path) for path in self._paths]
        self._root_depth = len(_parts(os.path.commonpath(folders)))
        self._by_ending: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, path in enumerate(self._paths):
            parts = _parts(path.casefold())
            for start in range(len(parts)):
                self._by_ending[parts[start:]].append(index)

    def find(self, name: str) -> int:
        """The position of the photograph called `name`. A `ValueError` if none or several are."""
        given, folded = _parts(name), _parts(name.casefold())
        start = next((at for at in range(len(folded)) if folded[at:] in self._by_ending), 0)
        found, shared = self._by_ending.get(folded[start:], []), len(folded) - start
        whole = [one for one in found if len(self._parts[one]) - self._root_depth <= shared]
        found = whole if whole or start else found
        found = [one for one in found if self._parts[one][-shared:] == given[start:]] or found
        if not found:
            raise ValueError(f"{name!r} is not a photograph of the data set")
        path = self._paths[found[0]]
        if len(found) > 1:
            raise ValueError(
                f"{name!r} could be {path} or {self._paths[found[1]]}; give its folder"
            )
        # Splits often reuse names, as in train/0001.jpg and val/0001.jpg.
        if start and os.path.isfile(name) and os.path.getsize(name) != os.path.getsize(path):
            raise ValueError(f"{name!r} is another file than the data set's {path}")
        return found[0]


def _parts(path: str) -> tuple[str, ...]:
    # macOS stores accents as separate characters.
    path = posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/"))
    return tuple(part for part in path.split("/") if part not in ("", ".", ".."))
