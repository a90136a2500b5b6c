import numpy as np
from PIL import ExifTags, Image

from facedet_fast import Detections
from facedet_fast.images import load_image
from facedet_fast.reports.drawing import draw_faces, save_as_new_file

FACES = Detections(np.array([[20.0, 30, 60, 80]]), np.array([0.9]))


def test_the_box_is_drawn_on_a_copy():
    picture = Image.new("RGB", (100, 100))
    drawn = draw_faces(picture, FACES)
    assert drawn.getpixel((20, 50)) != (0, 0, 0)
    assert drawn.getpixel((40, 50)) == (0, 0, 0)
    assert picture.getbbox() is None


def test_drawings_carry_no_metadata(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "private"
    Image.new("RGB", (100, 100)).save(
        tmp_path / "source.jpg", exif=exif, comment="private", xmp=b"private"
    )
    drawn = draw_faces(load_image(tmp_path / "source.jpg"), FACES)
    assert b"private" not in save_as_new_file(drawn, tmp_path, "drawn").read_bytes()


def test_saving_never_replaces_a_file(tmp_path):
    (tmp_path / "a.jpg").write_text("mine")
    names = [save_as_new_file(Image.new("RGB", (4, 4)), tmp_path, "a").name for _ in range(2)]
    assert names == ["a-2.jpg", "a-3.jpg"]
    assert (tmp_path / "a.jpg").read_text() == "mine"
