import io
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from facedet_fast.images import find_images, load_image

RGB = np.random.default_rng(0).integers(0, 256, (6, 9, 3), dtype=np.uint8)
GREY = RGB[..., 0]
ALPHA = np.full((6, 9, 1), 255, np.uint8)


def encoded(picture, kind="PNG", **options):
    data = io.BytesIO()
    picture.save(data, kind, **options)
    return data.getvalue()


def with_palette(pixels):
    picture = Image.frombytes("P", pixels.shape[1::-1], bytes(range(pixels[..., 0].size)))
    picture.putpalette(pixels.tobytes())
    return picture


def png_header(width, height):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT")


COLOUR_FORMS = {
    "uint8": RGB,
    "uint16": RGB.astype(np.uint16) * 257,
    "big-endian": (RGB.astype(np.uint16) << 8).astype(">u2"),
    "float16": (RGB / 255).astype(np.float16),
    "float64": RGB / 255,
    "RGBA array": np.dstack([RGB, ALPHA]),
    "Fortran order": np.asfortranarray(RGB),
    "negative strides": RGB[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "uint8 tensor": torch.tensor(RGB).permute(2, 0, 1),
    "uint16 tensor": torch.tensor(RGB.astype(np.uint16) * 257).permute(2, 0, 1),
    "tensor with gradient": torch.tensor(RGB / 255, requires_grad=True).permute(2, 0, 1),
    "PIL": Image.fromarray(RGB),
    "RGBA PNG": encoded(Image.fromarray(RGB).convert("RGBA")),
    "CMYK TIFF": encoded(Image.fromarray(RGB).convert("CMYK"), "TIFF"),
    "palette PNG": encoded(with_palette(RGB), transparency=bytes(range(54))),
    "bytearray": bytearray(encoded(Image.fromarray(RGB))),
}
GREY_FORMS = {
    "HW": GREY,
    "HW1": GREY[..., None],
    "HW tensor": torch.tensor(GREY),
    "1HW tensor": torch.tensor(GREY)[None],
    "8-bit PNG": encoded(Image.fromarray(GREY)),
    "PNG with alpha": encoded(Image.fromarray(GREY).convert("LA")),
    "16-bit PNG": encoded(Image.fromarray(GREY.astype(np.uint16) * 257)),
    "16-bit PGM": encoded(Image.fromarray(GREY.astype(np.uint16) * 257), "PPM"),
    "float TIFF": encoded(Image.fromarray(GREY / np.float32(255)), "TIFF"),
}


@pytest.mark.parametrize("form", COLOUR_FORMS)
def test_colour_forms_give_the_same_pixels(form):
    np.testing.assert_array_equal(load_image(COLOUR_FORMS[form]), RGB)


@pytest.mark.parametrize("form", GREY_FORMS)
def test_grey_forms_give_the_same_pixels(form):
    np.testing.assert_array_equal(load_image(GREY_FORMS[form]), np.dstack([GREY] * 3))


@pytest.mark.parametrize("frame", [RGB[..., ::-1], np.dstack([RGB[..., ::-1], ALPHA])])
def test_bgr(frame):
    np.testing.assert_array_equal(load_image(frame, bgr=True), RGB)


def test_bgr_is_refused_for_an_image_that_states_its_own_order():
    with pytest.raises(ValueError, match="arrays and tensors"):
        load_image(Image.fromarray(RGB), bgr=True)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (6, 1), (3, 2), (8, 3)])
def test_orientation_is_applied_once(kind, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encoded(Image.fromarray(np.rot90(RGB, turns)), kind, exif=exif)
    np.testing.assert_array_equal(load_image(data), RGB)
    np.testing.assert_array_equal(load_image(load_image(data)), RGB)
    np.testing.assert_array_equal(load_image(Image.open(io.BytesIO(data))), RGB)


@pytest.mark.parametrize(
    ("image", "error", "message"),
    [
        (None, TypeError, "got NoneType"),
        (RGB.astype(np.int64), TypeError, "got int64"),
        (RGB.astype(np.float32), ValueError, r"must lie in \[0, 1\]"),
        (RGB * np.nan, ValueError, "nan"),
        (RGB.transpose(2, 0, 1), ValueError, r"\[H,W,C\].*\(3, 6, 9\)"),
        (torch.tensor(RGB), ValueError, r"\[C,H,W\].*\(6, 9, 3\)"),
        (RGB[None], ValueError, r"\(1, 6, 9, 3\)"),
        (RGB[:0], ValueError, "empty"),
        (b"", ValueError, "not an image"),
        (encoded(Image.fromarray(RGB))[:-60], ValueError, "damaged"),
        (png_header(9000, 9000), ValueError, "9000x9000, over the limit of 80,000,000"),
        (png_header(10_000, 10_000), ValueError, "limit"),
        (png_header(50_000, 50_000), ValueError, "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_bad_images_are_refused(image, error, message):
    with pytest.raises(error, match=message):
        load_image(image)


def test_errors_name_the_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        load_image(tmp_path / "absent.jpg")
    (tmp_path / "notes.jpg").write_text("not pixels")
    with pytest.raises(ValueError, match=r"notes\.jpg: not an image"):
        load_image(tmp_path / "notes.jpg")


def test_find_images(tmp_path):
    wanted = ["a.JPG", "b.WebP", "folder.png/c.jpeg"]
    for name in [*wanted, "._a.JPG", ".thumbnails/d.jpg", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]
