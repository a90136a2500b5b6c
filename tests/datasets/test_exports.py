"""The habits of particular labelling tools."""

import json

import pytest


def write_coco(write, categories, **annotation):
    write("a.jpg", size=(400, 300))
    document = {
        "images": [{"id": 0, "file_name": "a.jpg"}],
        "categories": [{"id": key, "name": name} for key, name in categories.items()],
        "annotations": [
            {"image_id": 0, "category_id": 1, "bbox": [170, 90, 60, 120], **annotation}
        ],
    }
    write("labels.json", json.dumps(document))


@pytest.mark.parametrize(
    ("degrees", "box"),
    [
        (0, [170, 90, 230, 210]),
        (90, [140, 120, 260, 180]),
        (270.0, [140, 120, 260, 180]),
        (180, [170, 90, 230, 210]),
        (30, [144.019, 83.038, 255.981, 216.962]),
    ],
)
def test_cvat_rotation(write, faces, degrees, box):
    write_coco(write, {1: "face"}, attributes={"occluded": False, "rotation": degrees})
    write(
        "a.xml",
        "<annotation><object><name>face</name><bndbox><xmin>170</xmin><ymin>90</ymin>"
        "<xmax>230</xmax><ymax>210</ymax></bndbox><attributes><attribute><name>rotation</name>"
        f"<value>{degrees}</value></attribute></attributes></object></annotation>",
    )
    for labels in "labels.json", "a.xml":
        assert faces(labels)["a.jpg"] == [pytest.approx(box)]


def test_labelmes_background_is_not_a_class(write, faces):
    write_coco(write, {-1: "__ignore__", 0: "_background_", 1: "head"})
    assert faces("labels.json") == {"a.jpg": [[170, 90, 230, 210]]}
