import os

import pytest
from PIL import Image

from facedet_fast.images import find_images


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def found(folder):
    return [str(path.relative_to(folder)) for path in find_images(folder)]


def test_pictures_go_by_suffix_and_hidden_ones_are_left_out(tmp_path):
    wanted = ["a.JPG", "b.WebP", "c.HIF", "d.jxl", "e.RW2", "folder.png/c.jpeg"]
    touch(tmp_path, *wanted, "._a.JPG", ".thumbnails/d.jpg", "notes.txt", "README", "a.unknown")
    assert found(tmp_path) == wanted


def test_a_picture_with_an_unknown_suffix_is_found(tmp_path):
    for name in "a.jpg_large", "download":
        Image.new("RGB", (4, 4)).save(tmp_path / name, "JPEG")
    os.mkfifo(tmp_path / "pipe")
    assert found(tmp_path) == ["a.jpg_large", "download"]


def test_linked_folders_are_followed_once_and_loops_are_cut(tmp_path):
    touch(tmp_path, "root/real/a.jpg", "outside/b.jpg", "sibling.jpg")
    links = {
        "root/alias": "root/real",
        "root/first": "outside",
        "root/second": "outside",
        "root/up": ".",
        "root/real/back": "root",
        "outside/loop": "outside",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert found(tmp_path / "root") == ["first/b.jpg", "real/a.jpg"]


def test_broken_links_are_listed_so_that_they_are_reported(tmp_path):
    for name in "a.jpg", "unmounted", "notes.txt":
        (tmp_path / name).symlink_to("absent")
    assert found(tmp_path) == ["a.jpg", "unmounted"]


def test_a_folder_that_cannot_be_listed_is_an_error(tmp_path, monkeypatch):
    touch(tmp_path, "locked/a.jpg", "open/b.jpg")
    scandir = os.scandir

    def refuse_locked(folder):  # permissions do not bind root
        if folder.endswith("locked"):
            raise PermissionError(13, "Permission denied", folder)
        return scandir(folder)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refuse_locked)
        with pytest.raises(PermissionError, match="locked"):
            find_images(tmp_path)
        errors = []
        assert find_images(tmp_path, errors.append) == [tmp_path / "open/b.jpg"]
    assert [error.filename for error in errors] == [str(tmp_path / "locked")]
