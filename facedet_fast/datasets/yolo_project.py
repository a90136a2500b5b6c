"""What surrounds YOLO labels: `data.yaml` and the lists of class names."""

from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from facedet_fast.datasets.folders import enclosing_folders
from facedet_fast.datasets.landmarks import MIRRORED_ORDER, Layout, keypoint_layout
from facedet_fast.datasets.split import choose_split, split_named
from facedet_fast.datasets.text import numbered_lines, read_text
from facedet_fast.images import find_images

YAML_SUFFIXES = ".yaml", ".yml"
NAME_LISTS = "classes.txt", "labels.txt", "classes.names", "obj.names", "_darknet.labels"


@dataclass(frozen=True)
class Pose:
    """The keypoints that follow each box."""

    points: int
    values_per_point: int  # `x y` or `x y visibility`
    layout: Layout | None


def find_settings(folder: Path) -> Path | None:
    """Return the `data.yaml` in `folder`, whatever it is called."""
    files = (path for path in sorted(folder.iterdir()) if path.suffix.lower() in YAML_SUFFIXES)
    found = [path for path in files if path.name[0] != "." and b"names:" in path.read_bytes()]
    if len(found) > 1:
        raise ValueError(f"{folder}: holds both {found[0].name} and {found[1].name}; name one")
    return found[0] if found else None


def read_settings(path: Path) -> dict[str, Any]:
    """Read a `data.yaml`, with every value as text: a class may be called `no`."""
    try:
        settings = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", error)
        raise ValueError(
            f"{path}:{mark.line + 1 if mark else 1}: not valid YAML ({problem})"
        ) from error
    if not isinstance(settings, dict):
        raise ValueError(f"{path}: not a YOLO data.yaml, which has `train`, `val` and `names`")
    return settings


def settings_near(folder: Path) -> dict[str, Any]:
    """Return the settings of the data set that `folder` is in, or at least its class names."""
    for at in enclosing_folders(folder):
        if path := find_settings(at):
            return read_settings(path)
        for path in sorted(at.iterdir()):
            if path.name.lower() in NAME_LISTS:
                return {"names": [name for _, name in numbered_lines(path)]}
    return {}


def class_names(settings: dict[str, Any]) -> dict[str, str]:
    """Return the name of each class number."""
    names = settings.get("names") or []
    if isinstance(names, dict):
        return {number: str(name) for number, name in names.items()}
    return {str(number): str(name) for number, name in enumerate(_listed(names))}


def declared_pose(settings: dict[str, Any], source: Path) -> Pose | None:
    """Return the keypoints that `kpt_shape`, `kpt_names` and `flip_idx` describe, if any."""
    if "kpt_shape" not in settings:
        return None
    shape = [str(size) for size in _listed(settings["kpt_shape"])]
    if len(shape) != 2 or not shape[0].isdecimal() or shape[1] not in ("2", "3"):
        raise ValueError(f"{source}: expected kpt_shape to be [points, 2 or 3], got {shape}")
    points, values_per_point = map(int, shape)
    names = settings.get("kpt_names") or []
    if isinstance(names, dict):  # a list for each class
        names = next(iter(names.values()))
    layout = keypoint_layout(points, [str(name) for name in _listed(names)])
    # Roboflow writes 0, 1, 2 ... when no pairs were set. Other pairs than ours mean other points.
    pairs = [str(index) for index in _listed(settings.get("flip_idx") or list(range(5)))]
    known_pairs = [[str(index) for index in order] for order in (MIRRORED_ORDER, range(5))]
    if points == 5 and not names and pairs not in known_pairs:
        layout = None
    return Pose(points, values_per_point, layout)


def listed_images(path: Path, settings: dict[str, Any], split: str) -> list[Path] | None:
    """Return the images of a split, or None if the `data.yaml` at `path` lists no splits."""
    splits = {name: value for key, value in settings.items() if (name := split_named(key))}
    splits = {name: value for name, value in splits.items() if value not in ("", "null", "~")}
    if not splits:
        return None
    bases = [path.parent / str(settings.get("path", "")), path.parent]
    images = []
    for entry in _listed(splits[choose_split(splits, split, path)]):
        found = _locate(str(entry), bases, str(path))
        if found.is_dir():
            images += find_images(found)
        else:
            nearby = [found.parent, *bases]
            images += [_locate(line, nearby, f"{found}:{at}") for at, line in numbered_lines(found)]
    return images


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _locate(name: str, bases: list[Path], place: str) -> Path:
    """Find a path by its ending: exports start theirs with `../`, `data/` or another drive."""
    parts = PureWindowsPath(name).parts or (".",)
    # The last part alone could be a namesake in another split, unless it names the split.
    alone = split_named(parts[-1]) or set(parts[:-1]) <= {".."}
    for start in range(len(parts) if alone else len(parts) - 1):
        for base in bases:
            found = base.joinpath(*parts[start:]) if start else base / name.replace("\\", "/")
            if found.exists():
                return found
    raise ValueError(f"{place}: cannot find {name!r} from {bases[-1]}")
