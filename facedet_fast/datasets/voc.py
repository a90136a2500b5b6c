"""Pascal VOC XML."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from facedet_fast.datasets.annotations import (
    Annotation,
    Label,
    bounding_box,
    to_photographs,
    turned_box,
)
from facedet_fast.datasets.folders import ImageFinder
from facedet_fast.datasets.photograph import Photograph
from facedet_fast.datasets.split import choose_split, files_of_split, split_named
from facedet_fast.datasets.text import finite_numbers, numbered_lines, parse_angle, parse_flag
from facedet_fast.images import files_in

_CORNERS = "xmin", "ymin", "xmax", "ymax"
_LINE = "line number"  # no XML attribute can have this name


def voc_files(root: Path, files: list[Path], split: str) -> list[Path]:
    """Return those of `files` in `split`, by the lists in `ImageSets/Main` or by their folders."""
    lists = {
        name: path
        for path in files_in(root, ".txt")
        if path.parts[-3:-1] == ("ImageSets", "Main") and (name := split_named(path.stem))
    }
    if not lists:
        return files_of_split(root, files, split)
    listed = {line for _, line in numbered_lines(lists[choose_split(lists, split, root)])}
    return [path for path in files if listed & _endings(path)]


def read_voc(
    labels: Path, files: Sequence[Path], images: Path | None, classes: Sequence[str] | None
) -> list[Photograph]:
    """Read the XML `files` found at `labels`. Objects marked difficult are `ignored`."""
    finder = ImageFinder(labels if labels.is_dir() else labels.parent, images)
    return to_photographs([_annotation(path, finder) for path in files], (), classes, labels)


def _endings(path: Path) -> set[str]:
    parts = path.with_suffix("").parts
    return {"/".join(parts[start:]) for start in range(len(parts))}


def _annotation(path: Path, finder: ImageFinder) -> Annotation:
    root = _parse(path)
    if root.tag != "annotation":
        raise ValueError(f"{path}: not Pascal VOC XML, which starts <annotation>, but <{root.tag}>")
    # Files are renamed in pairs, which leaves the names inside them stale.
    stated = (root.findtext(tag, "").strip() for tag in ("filename", "path"))
    image = finder.find([str(path.absolute()), *filter(None, stated)], str(path))
    size = finite_numbers(root.findtext(f"size/{side}", "") for side in ("width", "height"))
    offsets = _offsets(root.findtext("source/database", "").lower())
    labels = [_label(element, path, offsets) for element in root.findall("object")]
    return Annotation(image, str(path), size, labels=labels)


def _offsets(database: str) -> tuple[int, ...]:
    """What to take from the corners. Most tools count from 0, whatever the format says."""
    if "roboflow" in database:
        return 1, 1, 1, 1
    return (1, 1, 0, 0) if "voc20" in database else (0, 0, 0, 0)


def _label(element: Element, path: Path, offsets: tuple[int, ...]) -> Label:
    place = f"{path}:{element.get(_LINE)}"
    corners = []
    for tag, offset in zip(_CORNERS, offsets, strict=True):
        corner = element.find(f"bndbox/{tag}")
        if corner is None:
            raise ValueError(f"{place}: the <object> has no <{tag}> in a <bndbox>")
        if not (value := finite_numbers([corner.text or ""])):
            raise ValueError(
                f"{path}:{corner.get(_LINE)}: expected a number in <{tag}>, got {corner.text!r}"
            )
        corners.append(value[0] - offset)
    if not (name := element.findtext("name", "").strip()):
        raise ValueError(f"{place}: the <object> has no <name>")
    difficult = parse_flag(element.findtext("difficult"), f"{place}: <difficult>")
    # CVAT writes a turned box as it was before the turn, with the angle as an attribute.
    degrees = parse_angle(element.findtext("attributes/attribute[name='rotation']/value"), place)
    return Label(name, turned_box(bounding_box(corners), degrees), difficult, place)


def _parse(path: Path) -> Element:
    """Parse as ElementTree does, but keep each element's line."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = lambda tag, _: builder.start(
        tag.lower(), {_LINE: str(parser.CurrentLineNumber)}
    )
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(path.read_bytes(), True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise ValueError(f"{path}:{parser.CurrentLineNumber}: not valid XML ({error})") from error
    return builder.close()
