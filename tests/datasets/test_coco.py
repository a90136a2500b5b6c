import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from facedet_fast.datasets import read_dataset

BOX = [20, 10, 60, 50]
FACE = {"image_id": 1, "category_id": 1, "bbox": [20, 10, 40, 40]}


def coco(name="a.jpg", size=(200, 100), **changes):
    image = {"id": 1, "file_name": name, "width": size[0], "height": size[1]}
    document = {"images": [image], "categories": [{"id": 1, "name": "face"}], "annotations": [FACE]}
    return json.dumps(document | changes, indent=1)


@pytest.mark.parametrize(
    ("labels", "name", "image"),
    [
        ("set/annotations/instances_default.json", "a.jpg", "set/images/default/a.jpg"),
        ("set/result.json", "../../label-studio/media/upload/3/9f-a.jpg", "set/images/9f-a.jpg"),
        ("set/result.json", "/data/local-files/?d=in/a%20b.jpg", "set/images/a b.jpg"),
        ("set/train/_annotations.coco.json", "a_jpg.rf.1.jpg", "set/train/a_jpg.rf.1.jpg"),
        ("set/L.JSON", "C:\\Users\\me\\A.JPG", "set/a.jpg"),
        ("set/l.json", "e\u0301.jpg", "set/\xe9.webp"),
    ],
)
def test_layouts(write, faces, labels, name, image):
    write(image)
    write(labels, "\ufeff" + coco(name).replace("\n", "\r\n"))
    assert faces(labels) == faces("set") == {image: [BOX]}


def test_splits_with_the_same_file_names(write, faces):
    for split in "train2017", "val2017":
        write(f"{split}/a.jpg")
        write(f"annotations/instances_{split}.json", coco())
    assert faces(".") == {"train2017/a.jpg": [BOX]}
    assert faces(".", split="val") == {"val2017/a.jpg": [BOX]}
    with pytest.raises(ValueError, match="no 'test' split, only train and val"):
        faces(".", split="test")


def test_a_namesake_is_not_taken_for_a_missing_image(write, faces):
    for name in "x/a.jpg", "y/b.jpg", "z/deep/b.jpg":
        write(name)
    write("l.json", coco("y/a.jpg"))
    with pytest.raises(ValueError, match=r"images\[0\]: no image like 'a.jpg'"):
        faces("l.json")
    write("l.json", coco("b.jpg"))
    with pytest.raises(ValueError, match=r"could mean y/b.jpg or z/deep/b.jpg"):
        faces("l.json")
    assert faces("l.json", "z") == {"z/deep/b.jpg": [BOX]}
    write("b.jpg")
    assert faces("l.json") == {"b.jpg": [BOX]}


def test_ids_crowds_polygons_and_repeats(write):
    write("a.jpg")
    write("b.jpg")
    images = [{"id": key, "file_name": name} for key, name in [("1", "a.jpg"), ("x", "b.jpg")]]
    annotations = [
        FACE | {"iscrowd": "0"},
        FACE,
        FACE | {"image_id": 1.0, "bbox": ["1", "2", "3.5", "4"], "iscrowd": True},
        FACE | {"category_id": "1", "bbox": [], "segmentation": [[5, 6, 9, 7, 8, 12]]},
        FACE | {"bbox": [9, 9, 0, 5]},
    ]
    write("l.json", coco(images=images * 2, annotations=annotations))
    a, b = read_dataset(Path("l.json"))
    assert a.boxes.tolist() == [BOX, [1, 2, 4.5, 6], [5, 6, 9, 12], [9, 9, 9, 14]]
    assert a.ignored.tolist() == [False, True, False, True]
    assert (b.boxes.shape, b.boxes.dtype, b.ignored.dtype) == ((0, 4), np.float32, bool)


def test_classes(write, faces):
    def with_classes(first, second):
        categories = [{"id": 1, "name": first}, {"id": 2, "name": second}]
        other = FACE | {"category_id": 2, "bbox": [0, 0, 9, 9]}
        write("l.json", coco(categories=categories, annotations=[FACE, other]))

    write("a.jpg")
    with_classes("Human face", "person")
    assert faces("l.json") == {"a.jpg": [BOX]}
    with_classes("mask", "bare")
    assert faces("l.json", classes=["Mask", "bare"]) == {"a.jpg": [BOX, [0, 0, 9, 9]]}
    with pytest.raises(ValueError, match=r"classes 'bare', 'mask'; .* --classes"):
        faces("l.json")
    with pytest.raises(ValueError, match="no class 'masc'"):
        faces("l.json", classes=["masc"])


def test_roboflows_parent_category_is_no_class(write, faces):
    write("a.jpg")
    parent = {"id": 0, "name": "faces", "supercategory": "none"}
    write("l.json", coco(categories=[parent, {"id": 1, "name": "0", "supercategory": "faces"}]))
    assert faces("l.json") == {"a.jpg": [BOX]}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_on_sideways_photographs(write, faces, monkeypatch, orientation, suffix):
    marked = Image.new("L", (200, 100))
    marked.paste(255, BOX)
    marked.getexif()[0x0112] = orientation
    turned = list(ImageOps.exif_transpose(marked).getbbox())
    name = f"a.{suffix}"
    write(name, orientation=orientation)
    write("stored.json", coco(name))
    write("upright.json", coco(name, size=(100, 200)))
    monkeypatch.setattr(ImageFile.ImageFile, "load", None)  # no pixel is decoded
    assert faces("stored.json") == {name: [turned]}
    assert faces("upright.json") == {name: [BOX]}


def test_orientation_written_after_a_pngs_pixels(write, faces):
    write("a.png", orientation=6)
    data = Path("a.png").read_bytes()
    exif, pixels, end = (data.index(kind) - 4 for kind in (b"eXIf", b"IDAT", b"IEND"))
    Path("a.png").write_bytes(data[:exif] + data[pixels:end] + data[exif:pixels] + data[end:])
    write("l.json", coco("a.png"))
    assert faces("l.json") == {"a.png": [[50, 20, 90, 60]]}


def test_an_image_resized_since_it_was_labelled(write, faces):
    write("a.jpg", size=(100, 50))
    write("l.json", coco())
    assert faces("l.json") == {"a.jpg": [[10, 5, 30, 25]]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (coco().replace('"id": 1,', '"id": 1', 1), r"l\.json:5: not valid JSON"),
        ("[]", "not COCO JSON"),
        (coco(images=[], annotations=[]), "lists no photographs"),
        (coco(images=[3]), r"images\[0\]: expected an object"),
        (coco(images=[{"id": 1}]), r'images\[0\]: .* "file_name"'),
        (coco(size=(100, 200)), r"100x200, but the file is 200x100"),
        (coco(annotations=[FACE, FACE | {"image_id": 2}]), r"annotations\[1\]: image_id 2"),
        (coco(annotations=[FACE | {"category_id": 2}]), "category_id 2"),
        (coco(annotations=[FACE | {"bbox": [1, 2, None, 4]}]), r"got \[1, 2, None, 4\]"),
        (coco(annotations=[FACE | {"bbox": [300, 2, 3, 4]}]), "lies outside a.jpg"),
        (coco(annotations=[FACE | {"iscrowd": "many"}]), "iscrowd: expected 0 or 1"),
    ],
    ids=range(11),
)
def test_malformed_labels_are_refused_with_their_place(write, faces, text, message):
    write("a.jpg")
    write("l.json", text)
    with pytest.raises(ValueError, match=message):
        faces("l.json")
