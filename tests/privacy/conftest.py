import io

import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from facedet_fast.reports.sample import sample_photograph

XMP = b"""<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:dc="d" xmlns:photoshop="p" photoshop:City="SECRET city">
<dc:creator><rdf:Seq><rdf:li>SECRET creator</rdf:li></rdf:Seq></dc:creator>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""


@pytest.fixture(scope="session")
def portrait():
    picture = sample_photograph().reduce(4).crop((0, 0, 112, 144))
    picture.info.clear()
    return picture


@pytest.fixture(scope="session")
def profile():
    """sRGB with red and blue exchanged, so that its loss would show, from a named maker."""
    data = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    data = data.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    return data[:48] + b"SECRET  " + data[56:]


@pytest.fixture
def revealing(tmp_path, portrait, profile):
    """Saves a picture with the word SECRET wherever its format can hold metadata."""

    def save(name, orientation=1, picture=portrait, **options):
        exif = Image.Exif()
        exif.update({0x0112: orientation, 0x010F: "SECRET make", 0x013B: "SECRET artist"})
        exif[ExifTags.IFD.GPSInfo] = {1: "S", 2: (33.0, 51.0, 36.0), 3: "E", 4: (151.0, 12.0, 0.0)}
        exif[ExifTags.IFD.Exif] = {0x9003: "2020:01:02 03:04:05", 0x829A: 0.01}
        texts = PngImagePlugin.PngInfo()
        texts.add_text("Author", "SECRET author")
        texts.add_itxt("XML:com.adobe.xmp", XMP.decode())
        texts.add(b"prVt", b"SECRET")
        texts.add(b"gAMA", (50_000).to_bytes(4))
        path = tmp_path / name
        if path.suffix == ".tif":
            exif[700] = XMP
        metadata = {"exif": exif.tobytes(), "xmp": XMP, "comment": "SECRET", "pnginfo": texts}
        metadata |= {"icc_profile": profile} if picture.mode.startswith("RGB") else {}
        picture.save(path, **metadata | options)
        data = path.read_bytes()
        if path.suffix == ".jpg":
            data = with_iptc_and_thumbnail(data)
        path.write_bytes(data + (b"" if path.suffix == ".avif" else b"SECRET trailer"))
        return path

    return save


def with_iptc_and_thumbnail(jpeg):
    def segment(code, body):
        return bytes([0xFF, code]) + (len(body) + 2).to_bytes(2) + body

    iptc = b"\x1c\x02\x50\x00\x0dSECRET byline"
    resource = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + len(iptc).to_bytes(4) + iptc
    thumbnail = io.BytesIO()
    Image.new("RGB", (8, 8)).save(thumbnail, "JPEG", comment="SECRET")
    added = segment(0xED, resource) + segment(0xE0, b"JFXX\0\x10" + thumbnail.getvalue())
    return jpeg[:2] + added + jpeg[2:]
