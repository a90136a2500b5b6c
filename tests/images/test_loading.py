import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps

from facedet_fast.images import load_image, load_pixels, open_image, read_frame
from facedet_fast.reports.sample import sample_photograph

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


def chunk(content):
    return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))


def png_header(width, height):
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
    "10 bits in uint16": RGB.astype(np.uint16) << 2,
    "PIL": Image.fromarray(RGB),
    "RGBA PNG": encoded(Image.fromarray(RGB).convert("RGBA")),
    "CMYK TIFF": encoded(Image.fromarray(RGB).convert("CMYK"), "TIFF"),
    "palette PNG": encoded(with_palette(RGB), transparency=bytes([255] * 54)),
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
    "mode I": Image.fromarray(GREY).convert("I"),
    "mode F": Image.fromarray(GREY).convert("F"),
    "24 bits in a TIFF": encoded(Image.fromarray(GREY.astype(np.int32) << 16), "TIFF"),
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
        (png_header(16_000, 16_000), ValueError, "16000x16000, over the limit of 250,000,000"),
        (png_header(50_000, 50_000), ValueError, "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_images_are_refused(image, error, message):
    with pytest.raises(error, match=message):
        load_image(image)


def test_errors_name_the_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        load_image(tmp_path / "absent.jpg")
    (tmp_path / "notes.jpg").write_text("not pixels")
    with pytest.raises(ValueError, match=r"notes\.jpg: not an image"):
        load_image(tmp_path / "notes.jpg")


def every_way_in(data, tmp_path):
    """The pixels of a file by its path, its bytes, and twice over as one opened picture."""
    (path := tmp_path / "picture").write_bytes(data)
    opened = Image.open(io.BytesIO(data))
    results = [load_pixels(source) for source in (path, data, opened, opened)]
    frame = read_frame(path)
    assert results[0].shape == (frame.height, frame.width, 3)
    return np.stack([*results, np.asarray(load_image(load_image(data)))])


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("kind", ["png", "tiff", "pnm"])
@pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "colour"])
def test_values_are_scaled_by_the_least_depth_that_holds_them(tmp_path, pixels, kind, bits):
    levels = pixels.astype(np.uint16) << (bits - 8)
    if kind == "pnm":
        data = b"P%d 9 6 65535\n" % (levels.ndim + 3) + levels.astype(">u2").tobytes()
    else:
        data = bytes(getattr(imagecodecs, f"{kind}_encode")(levels))
    assert (every_way_in(data, tmp_path) == np.atleast_3d(pixels)).all()


@pytest.mark.parametrize("opaque", [4095, 65535])
@pytest.mark.parametrize("kind", ["png", "tiff"])
def test_12_bit_colour_with_alpha(tmp_path, kind, opaque):
    levels = np.dstack([RGB.astype(np.uint16) << 4, np.full_like(GREY, opaque, np.uint16)])
    levels[0, 0, 3] = 0
    options = {"photometric": "rgb", "extrasample": 2} if kind == "tiff" else {}
    expected = RGB.copy()
    expected[0, 0] = 255
    data = bytes(getattr(imagecodecs, f"{kind}_encode")(levels, **options))
    assert (every_way_in(data, tmp_path) == expected).all()


@pytest.mark.parametrize(
    "stored",
    [
        255 - GREY,
        65535 - GREY.astype(np.uint16) * 257,
        65535 - (GREY.astype(np.uint16) << 4),
        4095 - (GREY.astype(np.uint16) << 4),
        1 - GREY / np.float32(255),
    ],
    ids=["8", "16", "12 from the top", "12", "float"],
)
def test_white_is_zero(tmp_path, stored):
    data = bytes(imagecodecs.tiff_encode(stored, photometric="miniswhite"))
    assert (every_way_in(data, tmp_path) == GREY[..., None]).all()


def exif_of(*entries):
    """Each entry is a tag, a type, a count and four bytes."""
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + table + bytes(4)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("exif", "turns"),
    [
        (exif_of((0x0112, 3, 1, b"\6"), (0x011A, 2, 3, b"72"), (0x0128, 3, 1, b"\3")), -1),
        (exif_of((0x0112, 3, 1, b"\6"), (0x8769, 4, 1, b"\xff\xff")), -1),
        (exif_of((0x0112, 2, 4, b"top")), 0),
        (exif_of((0x0112, 3, 1, b"\x63")), 0),
        (b"Exif\0\0not a TIFF header", 0),
        (b"Exif\0\0II*\0", 0),
        (b"Exif\0\0II*\0\xff\xff\0\0", 0),
    ],
    ids=["text resolution", "wild pointer", "text", "99", "garbage", "cut", "wild start"],
)
@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_odd_exif_does_not_spoil_good_pixels(tmp_path, kind, exif, turns):
    expected = np.rot90(load_pixels(encoded(Image.fromarray(RGB), kind)), turns)
    data = encoded(Image.fromarray(RGB), kind, exif=exif)
    assert (every_way_in(data, tmp_path) == expected).all()


SIDEWAYS = exif_of((0x0112, 3, 1, b"\6"))


@pytest.mark.parametrize(
    "metadata",
    [
        b"eXIf" + SIDEWAYS[6:],
        b"tEXtRaw profile type exif\0\nexif\n32\n" + SIDEWAYS.hex().encode(),
        b'iTXtXML:com.adobe.xmp\0\0\0\0\0<a tiff:Orientation="6"/>',
    ],
    ids=["EXIF", "ImageMagick", "XMP"],
)
@pytest.mark.parametrize("pixels", [RGB, RGB.astype(np.uint16)], ids=["8 bits", "16 bits"])
def test_an_orientation_after_a_pngs_pixels(tmp_path, pixels, metadata):
    data = bytes(imagecodecs.png_encode(pixels))
    data = data[:-12] + chunk(metadata) + data[-12:]
    assert (every_way_in(data, tmp_path) == np.rot90(RGB, -1)).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_and_points_turn_as_the_picture_does(tmp_path, orientation):
    exif = exif_of((0x0112, 3, 1, bytes([orientation])))
    Image.fromarray(RGB).save(path := tmp_path / "a.png", exif=exif)
    turn, upright = read_frame(path).turn, load_pixels(path)
    np.testing.assert_array_equal(turn.of_pixels(RGB), upright)
    x, y = turn.of_points(np.array([2.5, 1.5]), (9, 6)).astype(int)
    np.testing.assert_array_equal(upright[y, x], RGB[1, 2])


@pytest.mark.parametrize("brand", [b"heic", b"mif1"])
def test_heic_is_turned_once_and_not_registered_with_pillow(tmp_path, brand):
    data = (Path(__file__).parents[1] / "data/turned.heic").read_bytes()
    (path := tmp_path / "a.HIF").write_bytes(data[:8] + brand + data[12:])
    expected = np.asarray(sample_photograph().reduce(4), float)
    assert np.abs(load_pixels(path) - expected).mean() < 6  # the file is lossy
    assert load_image(load_image(path)).size == (128, 150)
    assert (read_frame(path).width, read_frame(path).turn.exchanges_axes) == (128, True)
    assert "HEIF" not in Image.OPEN


def test_a_raw_file_is_not_mistaken_for_its_preview(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.NEF", "TIFF")
    with pytest.raises(ValueError, match=r"a\.NEF: cannot read camera raw"):
        load_image(tmp_path / "a.NEF")


@pytest.mark.parametrize("mode", ["RGBA", "LA", "RGBa", "La", "P", "L", "RGB", "I;16"])
def test_what_is_transparent_is_white(mode):
    grey = np.array([[0, 90], [130, 200]], np.uint8)
    picture = Image.fromarray(grey.astype(np.uint16) if mode == "I;16" else grey)
    if mode[-1] in "Aa":
        picture.putalpha(Image.fromarray(grey != 90))
        picture = picture.convert(mode.upper()).convert(mode)
    else:
        picture = picture.convert(mode)
        picture.info["transparency"] = (90, 90, 90) if mode == "RGB" else 90
    assert (load_pixels(picture) == np.array([[0, 255], [130, 200]])[..., None]).all()


@pytest.mark.parametrize(("ink", "alpha"), [(0, 255 - GREY), (255, GREY)], ids=["black", "white"])
def test_a_picture_drawn_in_alpha_shows(tmp_path, ink, alpha):
    data = encoded(Image.fromarray(np.dstack([np.full_like(RGB, ink), alpha])))
    assert (every_way_in(data, tmp_path) == GREY[..., None]).all()


def test_an_arrays_fourth_channel_is_ignored():
    np.testing.assert_array_equal(load_pixels(np.dstack([RGB, ALPHA * 0])), RGB)


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_jpeg_opens(tmp_path):
    data = bytearray(encoded(Image.new("L", (8, 8)), "JPEG"))
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 12_240, 16_320)
    (tmp_path / "a.jpg").write_bytes(data)
    assert read_frame(tmp_path / "a.jpg").width == 16_320
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(data))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "AVIF"])
def test_pillows_limit_binds_the_host_and_not_us(monkeypatch, kind):
    data = encoded(Image.new("RGB", (2000, 1100)), kind, speed=10)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert load_pixels(data).shape == (1100, 2000, 3)
    with open_image(data), ThreadPoolExecutor(1) as host:
        assert Image.MAX_IMAGE_PIXELS == 10
        error = host.submit(Image.open, io.BytesIO(data)).exception()
    assert isinstance(error, Image.DecompressionBombError)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_decoded_into_its_array_is_pillows_picture(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encoded(Image.fromarray(RGB), "JPEG", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    np.testing.assert_array_equal(load_pixels(data), expected)
