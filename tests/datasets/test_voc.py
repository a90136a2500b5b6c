from pathlib import Path

import pytest

from facedet_fast.datasets import read_dataset

BOX = [20, 10, 60, 50]
XML = """\
<annotation>
  <filename>a.jpg</filename><path>C:\\Users\\me\\a.jpg</path>
  <source><database>Unknown</database></source>
  <size><width>200</width><height>100</height></size>
  <object>
    <name>face</name><difficult>0</difficult>
    <part><name>eye</name><bndbox><xmin>1</xmin></bndbox></part>
    <bndbox><xmin>20</xmin><ymin>10</ymin>
      <xmax>60</xmax><ymax>50</ymax></bndbox>
  </object>
</annotation>
"""


@pytest.mark.parametrize(
    ("old", "new", "box"),
    [
        ("<annotation>", '\ufeff<?xml version="1.0"?>\r\n<annotation verified="yes">', BOX),
        (">20<", "> 20.25\n<", [20.25, 10, 60, 50]),
        (">20<", ">70<", [60, 10, 70, 50]),
        (">200<", ">0<", BOX),
        ("<difficult>0</difficult>", "", BOX),
        ("Unknown", "The VOC2007 Database", [19, 9, 60, 50]),
        ("Unknown", "roboflow.com", [19, 9, 59, 49]),
    ],
)
def test_dialects(write, faces, old, new, box):
    write("a.JPG")
    write("a.XML", XML.replace(old, new))
    assert faces(".") == faces("a.XML") == {"a.JPG": [box]}


def test_difficult_faces_are_ignored(write):
    write("a.jpg")
    write("a.xml", XML.replace("<difficult>0", "<difficult>1"))
    assert read_dataset(Path())[0].ignored.tolist() == [True]


def test_the_files_own_name_outranks_the_one_inside(write, faces):
    for name in "a.jpg", "renamed.png", "unlabelled.jpg":
        write(f"pictures/{name}")
    write("boxes/renamed.xml", XML)
    write("boxes/1.xml", XML)
    assert faces("boxes", "pictures") == {"pictures/a.jpg": [BOX], "pictures/renamed.png": [BOX]}
    write("boxes/2.xml", XML.replace(">20<", ">21<"))
    with pytest.raises(ValueError, match=r"2\.xml: pictures/a\.jpg already has other faces"):
        faces("boxes", "pictures")


def test_a_voc_root(write, faces):
    for name, split in ("a", "train"), ("b c", "val"):
        write(f"VOC/JPEGImages/{name}.jpg")
        write(f"VOC/SegmentationClass/{name}.png")
        write(f"VOC/Annotations/{name}.xml", XML)
        write(f"VOC/ImageSets/Main/{split}.txt", f"{name}\r\n")
    write("VOC/labelmap.txt", "face:1,2,3::")
    assert faces("VOC") == {"VOC/JPEGImages/a.jpg": [BOX]}
    assert faces(".", split="val") == {"VOC/JPEGImages/b c.jpg": [BOX]}
    assert len(faces("VOC/Annotations")) == 2


def test_split_folders(write, faces):
    for split in "train", "valid", "test":
        write(f"{split}/a.jpg")
        write(f"{split}/a.xml", XML)
    assert faces(".", split="val") == faces("valid") == {"valid/a.jpg": [BOX]}


def test_a_folder_labelled_partly_in_another_format_is_refused(write, faces):
    write("a.jpg")
    write("a.xml", XML)
    write("a.txt", "0 .5 .5 .1 .1")
    assert faces(".") == {"a.jpg": [BOX]}
    write("b.txt", "0 .5 .5 .1 .1")
    with pytest.raises(ValueError, match="more than one set of labels"):
        faces(".")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (">60<", ">6,5<", r"a\.xml:9: expected a number in <xmax>, got '6,5'"),
        ("<ymin>10</ymin>", "", r"a\.xml:5: the <object> has no <ymin>"),
        ("</size>", "", r"a\.xml:11: not valid XML"),
        (">face<", "><", r"a\.xml:5: the <object> has no <name>"),
        ("annotation>", "annotations>", "not Pascal VOC XML"),
    ],
)
def test_malformed_labels_are_refused_with_their_line(write, faces, old, new, message):
    write("a.jpg")
    write("a.xml", XML.replace(old, new))
    with pytest.raises(ValueError, match=message):
        faces(".")
