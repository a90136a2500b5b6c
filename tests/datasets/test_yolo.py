from pathlib import Path

import pytest

BOX = [20, 10, 60, 50]
LINE = "0 0.2 0.3 0.2 0.4"


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        f"\ufeff\r\n{LINE} \r\n\r\n",
        "0.0\t2e-1\t.3\t.2\t.4",
        f"{LINE}\n{LINE}",
        f"{LINE} 0.87",
        "0 .1 .1 .3 .2 .2 .5",
        "0 .1 .1 .3 .1 .3 .5 .1 .5 0.87",
        "0 .1 .1 .15 .1 .2 .1 .3 .1 .3 .5 .2 .5 .1 .5\n0 .1 .1 .3 .2 .2 .5",
        LINE + " .2 .3" * 4 + " -1 -1",
        LINE + " .2 .3 2" * 5,
    ],
    ids=range(10),
)
def test_lines(write, faces, text):
    write("a.JPEG")
    write("a.TXT", text)
    assert faces(".") == {"a.JPEG": [BOX]}


def test_fractions_are_of_the_upright_image(write, faces):
    write("a.jpg", size=(100, 200), orientation=6)
    write("a.txt", LINE)
    assert faces(".") == {"a.jpg": [BOX]}


@pytest.mark.parametrize(
    ("images", "labels", "names"),
    [
        ("set", "set", "set/classes.txt"),
        ("set/images", "set/labels", "set/classes.txt"),
        ("set/obj_train_data", "set/obj_train_data", "set/obj.names"),
    ],
)
def test_layouts_with_empty_and_missing_files(write, faces, images, labels, names):
    for name in "abc":
        write(f"{images}/{name}.jpg")
    write(f"{labels}/a.txt", "0 .5 .5 .1 .1\n1" + LINE[1:])
    write(f"{labels}/b.txt", "")
    write(names, "person\r\nFace\r\n")
    write("set/train.txt", "data/obj_train_data/a.jpg")
    write("set/notes.json", "{}")
    expected = {f"{images}/a.jpg": [BOX], f"{images}/b.jpg": [], f"{images}/c.jpg": []}
    assert faces("set") == faces(labels) == faces(labels, images) == expected


@pytest.mark.parametrize(
    ("folder", "settings"),
    [
        ("{kind}/{split}", "path: /elsewhere\ntrain: images/train\nval: [images/valid]\ntest:"),
        ("{split}/{kind}", "train: ../train/images\nval: ../valid/images"),
        ("{split}/{kind}", "train: D:\\set\\train\\images\nval: D:\\set\\valid\\images"),
        ("{kind}/{split}", "path: .\ntrain: train.txt\nval: valid.txt"),
        ("{kind}/{split}", "nc: 2"),
        ("{split}/{kind}", "train: /content/drive/train\nval: /content/drive/valid"),
    ],
    ids=["Ultralytics", "Roboflow", "Windows", "CVAT", "names only", "Colab"],
)
def test_projects(write, faces, folder, settings):
    def at(kind, split):
        return "set/" + folder.format(kind=kind, split=split)

    for split in "train", "valid":
        write(f"{at('images', split)}/a.jpg")
        write(f"{at('images', split)}/b.jpg")
        write(f"{at('labels', split)}/a.txt", f"{LINE}\n1 .5 .5 .1 .1")
        write(f"set/{split}.txt", f"data/images/{split}/a.jpg\n./images/{split}/b.jpg")
    write("set/data.yaml", settings + "\nnames:\n  0: face\n  1: no\n")
    for split in "train", "valid":
        expected = {f"{at('images', split)}/a.jpg": [BOX], f"{at('images', split)}/b.jpg": []}
        assert faces("set", split=split) == faces("set/data.yaml", split=split) == expected
        assert faces(at("labels", split)) == faces(at("labels", split), "set") == expected


def test_classes_without_names_go_by_number(write, faces):
    write("a.jpg")
    write("a.txt", f"{LINE}\n3 .5 .5 .1 .1")
    with pytest.raises(ValueError, match="classes '0', '3'"):
        faces(".")
    assert faces(".", classes=["0"]) == {"a.jpg": [BOX]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 .1 .2 .3", "expected `class x y"),
        ("0 0,2 0,3 0,2 0,4", "expected `class x y"),
        ("0.5 .2 .3 .2 .4", "expected `class x y"),
        ("0 nan .3 .2 .4", "expected `class x y"),
        ("0 40 30 40 40", "expected fractions"),
        ("1 .2 .3 .2 .4", "class 1 is not among"),
    ],
)
def test_malformed_labels_are_refused_with_their_line(write, faces, line, message):
    write("a.jpg")
    write("classes.txt", "face")
    write("a.txt", f"{LINE}\n\n{line}")
    with pytest.raises(ValueError, match=rf"a\.txt:3: {message}"):
        faces(".")


def test_a_malformed_first_line_does_not_make_an_image_faceless(write, faces):
    for name, text in ("a", LINE), ("b", "face 1 2 3 4"):
        write(f"images/{name}.jpg")
        write(f"annotations/{name}.txt", text)
    with pytest.raises(ValueError, match=r"b\.txt:1: expected"):
        faces("annotations")


def test_broken_projects_are_refused(write, faces):
    write("images/a.jpg")
    with pytest.raises(ValueError, match="holds no COCO, Pascal VOC or YOLO labels"):
        faces(".")
    for settings, message in [
        ("train: images", "no image has a label file"),
        ("train: absent", "cannot find 'absent'"),
        ("train: images\n\tval: x", r"data\.yaml:2: not valid YAML"),
    ]:
        write("data.yaml", settings)
        with pytest.raises(ValueError, match=message):
            faces("data.yaml")
    write("labels/b.txt", LINE)
    with pytest.raises(ValueError, match=r"b\.txt: no image like"):
        faces("labels")


@pytest.mark.parametrize("root", ["set", "darknet/data"])
def test_darknet_lists_and_settings(write, faces, root):
    for name in "abc":
        write(f"{root}/obj/{name}.jpg")
        write(f"{root}/obj/{name}.txt", "0 .5 .5 .1 .1\n1" + LINE[1:])
    write(f"{root}/obj.names", "person\nface\n")
    write(f"{root}/train.txt", "data/obj/a.jpg\r\ndata/obj/b.jpg\r\n")
    write(f"{root}/test.txt", "data/obj/c.jpg")
    settings = "classes = 2\ntrain  = data/train.txt\n# a note\nvalid=data/test.txt\n"
    write(f"{root}/obj.data", settings + "names = data/obj.names\nbackup = backup/\n")
    training = {f"{root}/obj/a.jpg": [BOX], f"{root}/obj/b.jpg": [BOX]}
    assert faces(f"{root}/train.txt") == faces(f"{root}/obj.data") == faces(root) == training
    held_out = {f"{root}/obj/c.jpg": [BOX]}
    assert faces(f"{root}/test.txt") == faces(f"{root}/obj.data", split="val") == held_out


def test_a_list_that_was_exported_without_its_images(write, faces):
    for name in "ab":
        write(f"photos/{name}.jpg")
        write(f"set/obj_train_data/{name}.txt", LINE)
    write("set/train.txt", "data/obj_train_data/a.jpg")
    assert faces("set/train.txt", "photos") == {"photos/a.jpg": [BOX]}


@pytest.mark.parametrize("labels", ["set/data.yaml", "set/labels/val"])
@pytest.mark.parametrize("linked", ["set/images/val/sub", "set/labels/val/sub", "set/labels"])
def test_linked_folders_are_read(write, faces, labels, linked):
    for name in "a", "sub/b":
        write(f"set/images/val/{name}.jpg")
        write(f"set/labels/val/{name}.txt", LINE)
    write("set/data.yaml", "val: images/val\nnames: [face]")
    Path(linked).symlink_to(Path(linked).rename("elsewhere").absolute())
    assert list(faces(labels, split="val").values()) == [[BOX], [BOX]]


@pytest.mark.parametrize("labels", ["set/data.yaml", "set/labels/val", "set/val.txt"])
@pytest.mark.parametrize(("orphan", "text"), [("b", LINE), ("sub/b", LINE), ("b", "")])
def test_a_label_file_without_its_image_is_an_error(write, faces, labels, orphan, text):
    write("set/images/val/a.jpg")
    write("set/labels/val/a.txt", LINE)
    write(f"set/labels/val/{orphan}.txt", text)
    write("set/data.yaml", "val: images/val\nnames: [face]")
    write("set/val.txt", "./images/val/a.jpg")
    with pytest.raises(ValueError, match=r"b\.txt: no image like"):
        faces(labels, split="val")


@pytest.mark.parametrize("labels", ["set/data.yaml", "set/labels"])
def test_originals_beside_their_exports_are_the_same_photograph(write, faces, labels):
    write("set/images/a.jpg")
    for name in "a.CR2", "a.heic", "a.jpg.bak":
        Path("set/images", name).write_bytes(Path("set/images/a.jpg").read_bytes())
    write("set/labels/a.txt", LINE)
    write("set/data.yaml", "train: images\nnames: [face]")
    assert faces(labels) == {"set/images/a.jpg": [BOX]}
