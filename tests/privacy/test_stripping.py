import io
import re
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, ImageSequence

from facedet_fast.images import load_pixels
from facedet_fast.privacy import list_metadata, strip_metadata
from facedet_fast.privacy.containers import _png_chunk
from facedet_fast.privacy.stripping import stripped_copy


def stripped(path):
    copy = path.with_stem("copy")
    copy.write_bytes(strip_metadata(path))
    assert b"SECRET" not in copy.read_bytes()
    return copy


def upright(path, mode=None):
    with Image.open(io.BytesIO(path.read_bytes())) as picture:
        return np.asarray(ImageOps.exif_transpose(picture).convert(mode)).astype(float)


def in_srgb(path):
    with Image.open(path) as picture:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(picture.info["icc_profile"]))
        shown = ImageCms.profileToProfile(picture, profile, ImageCms.createProfile("sRGB"))
        return np.asarray(shown)


def psnr(one, other):
    return 10 * np.log10(255**2 / max(np.square(one - other).mean(), 1e-9))


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "gif", "bmp", "ppm", "avif"])
def test_copies_are_upright_and_hold_no_metadata(revealing, suffix, orientation):
    source = revealing(f"a.{suffix}", orientation)
    copy = stripped(source)
    assert list_metadata(copy) == []
    with Image.open(copy) as picture, Image.open(source) as original:
        assert picture.format == original.format
    lossy = suffix == "avif" or (suffix, orientation) == ("jpg", 6)
    assert psnr(upright(copy, "RGB"), upright(source, "RGB")) > (45 if lossy else 130)


@pytest.mark.parametrize("size", [(112, 144), (109, 141)])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turned_jpeg_loses_little(revealing, portrait, orientation, size):
    source = revealing("a.jpg", orientation, portrait.crop((0, 0, *size)), quality=92)
    assert psnr(upright(stripped(source)), upright(source)) > 45


@pytest.mark.parametrize("orientation", [1, 8])
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("L", {}),
        ("CMYK", {}),
        ("RGB", {"keep_rgb": True}),
        ("RGB", {"progressive": True, "restart_marker_rows": 1}),
    ],
)
def test_kinds_of_jpeg(revealing, portrait, mode, options, orientation):
    source = revealing("a.jpg", orientation, portrait.convert(mode), quality=92, **options)
    assert psnr(upright(stripped(source)), upright(source)) > (130 if orientation == 1 else 45)


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [("png", mode) for mode in ("RGBA", "LA", "P", "I;16", "1")]
    + [("tif", mode) for mode in ("RGBA", "P", "I;16", "F", "CMYK")]
    + [("webp", "RGBA")],
)
def test_alpha_and_depth_survive_turning(revealing, portrait, suffix, mode):
    picture = portrait.convert("L").convert(mode) if mode == "I;16" else portrait.convert(mode)
    if mode.endswith("A"):
        picture.putalpha(portrait.getchannel("G"))
    if mode == "I;16":
        picture = picture.point(lambda value: value * 251)
    if mode == "P":
        picture.info["transparency"] = 0
    source = revealing(f"a.{suffix}", 6, picture)
    expected = upright(source)
    if mode.endswith("A"):
        expected[expected[..., -1] == 0] = 0
    np.testing.assert_array_equal(upright(stripped(source)), expected)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_16_bit_colour_survives(tmp_path, channels, orientation):
    pixels = np.random.default_rng(0).integers(65536, size=(5, 7, channels), dtype=np.uint16)
    exif = Image.Exif()
    exif.update({0x0112: orientation, 0x013B: "SECRET"})
    png = imagecodecs.png_encode(pixels)
    (tmp_path / "a.png").write_bytes(png[:33] + _png_chunk(b"eXIf", exif.tobytes()[6:]) + png[33:])
    copy = imagecodecs.png_decode(stripped(tmp_path / "a.png").read_bytes())
    np.testing.assert_array_equal(copy >> 8, upright(tmp_path / "a.png"))
    assert sorted(copy.flat) == sorted(pixels.flat)
    tiff = imagecodecs.tiff_encode(pixels, photometric="rgb", description="SECRET")
    (tmp_path / "a.tif").write_bytes(tiff)
    copy = imagecodecs.tiff_decode(stripped(tmp_path / "a.tif").read_bytes())
    np.testing.assert_array_equal(copy, pixels)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_colours_look_the_same(revealing, suffix):
    source = revealing(f"a.{suffix}")
    assert np.abs(in_srgb(source) - upright(source)).max() > 50
    np.testing.assert_array_equal(in_srgb(stripped(source)), in_srgb(source))


def test_a_turned_png_keeps_its_gamma(revealing):
    with Image.open(stripped(revealing("a.png", 6))) as picture:
        assert picture.info["gamma"] == 0.5


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_animations_keep_their_frames(revealing, portrait, suffix, orientation):
    rest = [portrait.rotate(180)]
    options = {"save_all": True, "append_images": rest, "duration": [50, 90], "loop": 3}
    with Image.open(stripped(revealing(f"a.{suffix}", orientation, **options))) as picture:
        frames = [frame.convert("RGB") for frame in ImageSequence.Iterator(picture)]
        assert [frame.info["duration"] for frame in frames] == [50, 90]
        assert picture.info["loop"] == 3


@pytest.mark.parametrize(("name", "widths"), [("a.mpo", [112]), ("a.tif", [112, 56, 14, 112])])
def test_previews_go_and_pages_stay(revealing, portrait, name, widths):
    preview = portrait.reduce(4)
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    rest = [preview, portrait.reduce(2), portrait.reduce(8), portrait.rotate(180)]
    with Image.open(stripped(revealing(name, save_all=True, append_images=rest))) as picture:
        assert [frame.width for frame in ImageSequence.Iterator(picture)] == widths


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "gif"])
def test_a_file_cut_short_is_refused(revealing, suffix):
    source = revealing(f"a.{suffix}")
    source.write_bytes(source.read_bytes()[:-600])
    with pytest.raises(ValueError, match=rf"a\.{suffix}: "):
        strip_metadata(source)


@pytest.mark.parametrize("marker", [b"\xff\x02", b"\xff\x80", b"\xff\xbf"])
def test_a_stray_marker_in_a_scan_loses_no_more_than_the_decoder_does(revealing, marker):
    source = revealing("a.jpg", restart_marker_rows=1, quality=92)
    data = source.read_bytes()
    at = data.index(b"\xff\xd1", data.rindex(b"\xff\xda")) + 60
    source.write_bytes(data[:at] + marker + b"\0\x10" + data[at + 4 :])
    assert upright(source)[-16:].std() > 20
    assert psnr(upright(stripped(source)), upright(source)) > 40


def test_a_copy_that_differs_is_refused(revealing, monkeypatch, portrait):
    for name, kind in ("a.jpg", "JPEG"), ("a.png", "PNG"):
        damaged, wrong = portrait.rotate(-90, expand=True), io.BytesIO()
        damaged.paste("grey", (0, 96, 144, 112))
        damaged.save(wrong, kind)
        monkeypatch.setattr(
            "facedet_fast.privacy.stripping.encode_again", lambda *_, copy=wrong: copy.getvalue()
        )
        with pytest.raises(ValueError, match=f"{name}: a copy would not show the same"):
            strip_metadata(revealing(name, 6))


@pytest.mark.parametrize("quality", [1, 30, 100])
def test_a_turned_jpeg_of_noise_is_not_refused(revealing, quality):
    noise = np.random.default_rng(0).integers(2, size=(67, 93, 3), dtype=np.uint8) * 255
    source = revealing("a.jpg", 6, Image.fromarray(noise), quality=quality)
    assert upright(stripped(source)).shape == (93, 67, 3)


@pytest.mark.parametrize("white", [1023, 65535])
def test_16_bit_ppm_keeps_its_depth(tmp_path, white):
    levels = np.random.default_rng(0).integers(white + 1, size=(5, 7, 3))
    source = tmp_path / "a.ppm"
    source.write_bytes(b"P6\n# SECRET\n7 5\n%d\n" % white + levels.astype(">u2").tobytes())
    raster = re.fullmatch(rb"P6\s7 5\s65535\s(.*)", stripped(source).read_bytes(), re.S)[1]
    np.testing.assert_allclose(np.frombuffer(raster, ">u2"), levels.ravel() / white * 65535, atol=1)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_a_white_is_zero_tiff_is_no_negative(tmp_path, dtype):
    white = 1 if dtype is np.float32 else np.iinfo(dtype).max
    levels = (np.arange(36).reshape(4, 9) / 64 * white).astype(dtype)
    (tmp_path / "a.tif").write_bytes(imagecodecs.tiff_encode(levels, photometric="miniswhite"))
    with Image.open(stripped(tmp_path / "a.tif")) as copy:
        assert copy.tag_v2[262] == 1
        np.testing.assert_array_equal(copy, white - levels)


def test_a_12_bit_tiff_is_as_bright(tmp_path):
    Image.frombytes("L", (3, 1), bytes([0xFF, 0xF8, 0x00])).save(source := tmp_path / "a.tif")
    # The same three bytes, declared as two pixels of 12 bits.
    data = source.read_bytes().replace(b"\0\1\4\0\1\0\0\0\3", b"\0\1\4\0\1\0\0\0\2")
    source.write_bytes(data.replace(b"\2\1\3\0\1\0\0\0\x08", b"\2\1\3\0\1\0\0\0\x0c"))
    assert upright(source).tolist() == [[4095, 2048]]
    assert upright(stripped(source)).tolist() == [[65535, 32776]]


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tif", "a.avif", "palette.png", "deep.png"])
def test_what_is_under_full_transparency_is_not_copied(revealing, portrait, name):
    pixels = np.array(portrait.convert("RGBA"))
    pixels[16:96, 16:96, 3] = 0
    picture = Image.fromarray(pixels)
    if name == "palette.png":
        indices = np.asarray(portrait.convert("L")) // 2 + np.uint8(128) * (pixels[..., 3] > 0)
        picture = Image.fromarray(indices).convert("P")
        picture.info["transparency"] = bytes(128)
    source = revealing(name, 1, picture, lossless=True, exact=True)
    if name == "deep.png":
        source.write_bytes(imagecodecs.png_encode(pixels.astype(np.uint16) * 257))
    copy = stripped(source)
    assert upright(source, "RGBA")[24:88, 24:88, :3].max() > 100
    assert upright(copy, "RGBA")[24:88, 24:88].max() <= 2
    assert psnr(load_pixels(copy).astype(float), load_pixels(source)) > 40


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    ("exif", "shape"),
    [
        (
            b"II*\0\x08\0\0\0\2\0\x12\1\3\0\1\0\0\0\6\0\0\0\x1a\1\2\0\3\0\0\x0072\0\0\0\0\0\0",
            (112, 144),
        ),
        (b"SECRET, and no TIFF header", (144, 112)),
    ],
    ids=["text resolution", "unreadable"],
)
def test_odd_exif_is_listed_and_stripped(revealing, suffix, exif, shape):
    source = revealing(f"a.{suffix}", exif=b"Exif\0\0" + exif)
    assert any(field.source == "EXIF" for field in list_metadata(source))
    assert upright(stripped(source)).shape[:2] == shape


def test_heic_is_listed_and_becomes_an_upright_jpeg():
    source = Path(__file__).parents[1] / "data/turned.heic"
    assert "SECRET artist" in [field.value for field in list_metadata(source)]
    content, suffix = stripped_copy(source)
    assert (suffix, b"SECRET" in content) == (".jpg", False)
    assert psnr(load_pixels(content).astype(float), load_pixels(source)) > 40
