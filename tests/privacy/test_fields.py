import io

import numpy as np
import pytest
from PIL import Image

from facedet_fast import Detections
from facedet_fast.images import load_image
from facedet_fast.privacy import list_metadata
from facedet_fast.reports.drawing import draw_faces, save_as_new_file


def listed(path):
    return {(field.kind, field.name): field.value for field in list_metadata(path)}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
def test_exif_and_xmp(revealing, suffix):
    expected = {
        ("location", "GPSLatitude"): "-33.860000",
        ("location", "GPSLongitude"): "151.200000",
        ("location", "City"): "SECRET city",
        ("device", "Make"): "SECRET make",
        ("time", "DateTimeOriginal"): "2020:01:02 03:04:05",
        ("person", "Artist"): "SECRET artist",
        ("person", "creator"): "SECRET creator",
        ("other", "ExposureTime"): "0.01",
    }
    assert listed(revealing(f"a.{suffix}")).items() >= expected.items()


def test_what_hides_elsewhere(revealing):
    jpeg, png = listed(revealing("a.jpg")), listed(revealing("a.png"))
    assert jpeg["person", "By-line"] == "SECRET byline"
    assert jpeg["text", "Comment"] == listed(revealing("a.gif"))["text", "Comment"] == "SECRET"
    assert jpeg["embedded", "Data after the picture"] == "14 bytes"
    assert ("embedded", "JFIF thumbnail") in jpeg
    assert png["person", "Author"] == "SECRET author"
    assert png["other", "prVt chunk"] == "6 bytes"


def test_the_exif_thumbnail(tmp_path, portrait):
    thumbnail = io.BytesIO()
    portrait.reduce(8).save(thumbnail, "JPEG")
    length = len(thumbnail.getvalue())
    entries = bytes.fromhex(f"0201 0004 00000001 0000002c 0202 0004 00000001 {length:08x}")
    exif = b"Exif\0\0MM\0*" + bytes.fromhex("00000008 0000 0000000e 0002") + entries + bytes(4)
    portrait.save(tmp_path / "a.jpg", exif=exif + thumbnail.getvalue())
    assert listed(tmp_path / "a.jpg") == {("embedded", "Thumbnail"): f"{length} bytes"}


def test_malformed_metadata_is_still_listed(tmp_path, portrait):
    exif = Image.Exif()
    exif[0x8825] = {2: 12.5}
    portrait.save(tmp_path / "a.jpg", exif=exif, xmp=b"<open>Paris")
    assert list(listed(tmp_path / "a.jpg").values())[:2] == ["12.5", "<open>Paris"]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "gif", "avif", "mpo"])
def test_drawings_carry_nothing_of_their_source(revealing, tmp_path, suffix):
    faces = Detections(np.array([[20.0, 30, 60, 80]]), np.array([0.9]))
    drawn = draw_faces(load_image(revealing(f"a.{suffix}", 6)), faces)
    assert list_metadata(save_as_new_file(drawn, tmp_path, "drawn")) == []
