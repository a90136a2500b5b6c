"""What surrounds YOLO labels: `data.yaml` or `obj.data`, and the lists of images and classes."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from facedet_fast.datasets.folders import dataset_images, enclosing_folders
from facedet_fast.datasets.landmarks import MIRRORED_ORDER, Layout, keypoint_layout
from facedet_fast.datasets.split import choose_split, split_named
from facedet_fast.datasets.text import numbered_lines, read_text
from facedet_fast.images import IMAGE_SUFFIXES

YAML_SUFFIXES = ".yaml", ".yml"
DARKNET_SUFFIX = ".data"
NAME_LISTS = "classes.txt", "labels.txt", "classes.names", "obj.names", "_darknet.labels"


@dataclass(frozen=True)
class Pose:
    """The keypoints that follow each box."""

    points: int
    values_per_point: int  # `x y` or `x y visibility`
    layout: Layout | None


def find_settings(folder: Path) -> Path | None:
    """Return the `data.yaml` in `folder`, whatever it is called, or an `obj.data` with splits."""
    files = [path for path in sorted(folder.iterdir()) if path.name[0] != "."]
    yamls = [path for path in files if path.suffix.lower() in YAML_SUFFIXES]
    found = [path for path in yamls if b"names:" in path.read_bytes()]
    found = found or [path for path in files if _is_darknet_with_splits(path)]
    if len(found) > 1:
        raise ValueError(f"{folder}: holds both {found[0].name} and {found[1].name}; name one")
    return found[0] if found else None


def _is_darknet_with_splits(path: Path) -> bool:
    if path.name.lower() != f"obj{DARKNET_SUFFIX}":
        return False
    return sum(bool(split_named(key)) for key in _darknet_settings(path)) > 1


def read_settings(path: Path) -> dict[str, Any]:
    """Read a `data.yaml` or an `obj.data`, with every value as text: a class may be called `no`."""
    if path.suffix.lower() == DARKNET_SUFFIX:
        return _darknet_settings(path)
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


def _darknet_settings(path: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for number, line in numbered_lines(path):
        key, equals, value = line.partition("=")
        if line.startswith(("#", ";")):
            continue
        if not equals:
            raise ValueError(f"{path}:{number}: expected `name = value`, got {line[:200]!r}")
        settings[key.strip()] = value.strip()
    if names := settings.get("names"):
        file = _locate(names, _bases(path, settings), str(path), namesakes=True)
        settings["names"] = [name for _, name in numbered_lines(file)]
    return settings


def is_image_list(path: Path) -> bool:
    """Whether a text file is a YOLO `train.txt`, with paths of images and no counts of faces."""
    first_lines = [line for _, line in islice(numbered_lines(path), 2)]
    suffixes = {PureWindowsPath(line).suffix.lower() for line in first_lines}
    return bool(suffixes) and suffixes <= IMAGE_SUFFIXES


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


def split_sources(path: Path, settings: dict[str, Any], split: str) -> list[Path] | None:
    """Return the folders and lists of a split's images, or None if `path` names no splits."""
    splits = {name: value for key, value in settings.items() if (name := split_named(key))}
    splits = {name: value for name, value in splits.items() if value not in ("", "null", "~")}
    if not splits:
        return None
    entries = map(str, _listed(splits[choose_split(splits, split, path)]))
    namesakes = path.suffix.lower() == DARKNET_SUFFIX  # CVAT writes data/train.txt for train.txt
    return [_locate(entry, _bases(path, settings), str(path), namesakes) for entry in entries]


def images_of(
    source: Path, project: Path, settings: dict[str, Any], images: Path | None
) -> list[Path]:
    """Return the images in the folder `source`, or those that the file `source` lists."""
    if source.is_dir():
        return dataset_images(source)
    bases = [images] if images else [source.parent, *_bases(project, settings)]
    lines = numbered_lines(source)
    return [_locate(line, bases, f"{source}:{at}", namesakes=bool(images)) for at, line in lines]


def _bases(project: Path, settings: dict[str, Any]) -> list[Path]:
    if project.suffix.lower() in YAML_SUFFIXES:
        return [project.parent / str(settings.get("path", "")), project.parent]
    # Darknet's paths start where it is run, which is above its data/ and cfg/.
    return [project.parent, project.resolve().parent.parent]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _locate(name: str, bases: list[Path], place: str, namesakes: bool = False) -> Path:
    """Find a path by its ending: exports start theirs with `../`, `data/` or another drive."""
    parts = PureWindowsPath(name).parts or (".",)
    # The last part alone could be a namesake in another split, unless it names the split.
    alone = namesakes or split_named(parts[-1]) or set(parts[:-1]) <= {".."}
    for start in range(len(parts) if alone else len(parts) - 1):
        for base in bases:
            found = base.joinpath(*parts[start:]) if start else base / name.replace("\\", "/")
            if found.exists():
                return found
    raise ValueError(f"{place}: cannot find {name!r} from {bases[-1]}")
