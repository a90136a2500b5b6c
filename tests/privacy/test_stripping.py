import io

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, ImageSequence

from facedet_fast.privacy import list_metadata, strip_metadata
from facedet_fast.privacy.containers import _png_chunk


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
    np.testing.assert_array_equal(upright(stripped(source)), upright(source))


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


@pytest.mark.parametrize(("name", "frames"), [("a.mpo", 1), ("a.tif", 2)])
def test_previews_go_and_pages_stay(revealing, portrait, name, frames):
    rest = [portrait.reduce(4), portrait.rotate(180)]
    source = revealing(name, save_all=True, append_images=rest)
    with Image.open(stripped(source)) as picture:
        assert getattr(picture, "n_frames", 1) == frames


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "gif"])
def test_a_file_cut_short_is_refused(revealing, suffix):
    source = revealing(f"a.{suffix}")
    source.write_bytes(source.read_bytes()[:-600])
    with pytest.raises(ValueError, match=rf"a\.{suffix}: "):
        strip_metadata(source)
