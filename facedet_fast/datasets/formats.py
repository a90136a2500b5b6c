"""Recognising which format a data set is in."""

from collections.abc import Sequence
from pathlib import Path

from facedet_fast.datasets.coco import is_coco, read_coco
from facedet_fast.datasets.photograph import Photograph
from facedet_fast.datasets.retinaface import is_retinaface, read_retinaface
from facedet_fast.datasets.split import files_of_split
from facedet_fast.datasets.voc import read_voc, voc_files
from facedet_fast.datasets.wider import read_wider, wider_label_file, wider_root
from facedet_fast.datasets.yolo import (
    read_yolo_folder,
    read_yolo_list,
    read_yolo_project,
    yolo_files,
)
from facedet_fast.datasets.yolo_project import (
    DARKNET_SUFFIX,
    YAML_SUFFIXES,
    find_settings,
    is_image_list,
)
from facedet_fast.images import files_in


def read_dataset(
    labels: Path,
    images: Path | None = None,
    *,
    split: str = "train",
    classes: Sequence[str] | None = None,
) -> list[Photograph]:
    """Read WIDER FACE, RetinaFace, COCO, Pascal VOC or YOLO labels, from a file or a folder.

    Args:
        labels: the file or folder.
        images: the folder of the images, where they are not near the labels.
        split: "train", "val" or "test"; chooses where `labels` holds several.
        classes: the names of those that are faces.

    Returns:
        One `Photograph` for each image. Only the images' headers are read.

    Raises:
        OSError: if a file or folder cannot be opened.
        ValueError: for a malformed label or a missing image, with its file and line.

    Example:
        >>> [len(one.boxes) for one in read_dataset(Path("export/data.yaml"), split="val")]
        [2, 0, 1]
    """
    if not labels.exists():
        raise FileNotFoundError(f"{labels}: no such file or folder")
    if images and not images.is_dir():
        raise FileNotFoundError(f"{images}: no such folder")
    if labels.is_dir():
        root = wider_root(labels)
        file = wider_label_file(root, split) if root else find_settings(labels)
        if file is None:
            return _read_folder(labels, images, split, classes)
        labels = file
    suffix = labels.suffix.lower()
    if suffix == ".json":
        return read_coco(labels, images, classes)
    if suffix == ".xml":
        return read_voc(labels, [labels], images, classes)
    if suffix in (*YAML_SUFFIXES, DARKNET_SUFFIX):
        return read_yolo_project(labels, images, split, classes)
    if is_retinaface(labels):
        return read_retinaface(labels, images)
    if is_image_list(labels):
        return read_yolo_list(labels, images, classes)
    return read_wider(labels, images)


def _read_folder(
    folder: Path, images: Path | None, split: str, classes: Sequence[str] | None
) -> list[Photograph]:
    coco = files_of_split(folder, list(filter(is_coco, files_in(folder, ".json"))), split)
    lists = [path for path in files_in(folder, ".txt") if path.name.lower() == "label.txt"]
    retinaface = files_of_split(folder, list(filter(is_retinaface, lists)), split)
    voc = files_in(folder, ".xml")
    converted = {path.stem for path in voc}  # VOC says more than the YOLO copies made from it
    yolo = [path for path in yolo_files(folder, images) if path.stem not in converted]
    found = coco + retinaface + voc[:1] + yolo[:1]
    if not found:
        raise ValueError(
            f"{folder}: holds no COCO, Pascal VOC or YOLO labels, and no wider_face_split folder"
        )
    if len(found) > 1:
        raise ValueError(
            f"{folder}: holds more than one set of labels, such as {found[0]} and {found[1]}; "
            "name the file or the folder of one"
        )
    if coco:
        return read_coco(coco[0], images, classes)
    if retinaface:
        return read_retinaface(retinaface[0], images)
    if voc:
        return read_voc(folder, voc_files(folder, voc, split), images, classes)
    return read_yolo_folder(folder, images, split, classes)
