"""Listing the metadata of an image file, by what it gives away."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from PIL import ExifTags, Image, IptcImagePlugin

from facedet_fast.images import open_image
from facedet_fast.images.opening import UNREADABLE_METADATA
from facedet_fast.privacy.containers import SEPARATORS
from facedet_fast.privacy.profiles import anonymous_profile

# What a field gives away, by its name. The first that fits counts.
_KINDS = {
    "time": r"^(?!exposure).*time|date(?!d)|^when$",
    "location": r"^gps(?!version)|location|city|country|province|^state$|latitude|longitude",
    "device": r"^make$|makernote|model$|^lens(make)?$|serial|software|tool$|computer|agent$",
    "person": r"artist|author|creator|owner|copyright|rights|by-?line|credit|person|^name$|contact",
    "text": r"comment|description|caption|title|headline|keyword|subject$|(document|file)name",
    "identifier": r"(unique|document|instance)id$",
    "embedded": r"thumbnail|depth map|after the picture|further frames|segment$|^caBX|raw profile",
}
OTHER = "other"
_IPTC_NAMES = {
    5: "Title",
    25: "Keywords",
    55: "DateCreated",
    60: "TimeCreated",
    80: "By-line",
    90: "City",
    92: "Sub-location",
    95: "Province",
    101: "Country",
    105: "Headline",
    110: "Credit",
    116: "Copyright",
    118: "Contact",
    120: "Caption",
}
# Tags that point to others, or without which a TIFF has no picture.
_STRUCTURE = {*range(254, 260), 262, 266, 273, 277, 278, 279, 284, 317, 320, 338, 339, 347, 700}
_STRUCTURE |= {*range(322, 326), 33723, 34675, ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo}
_READ_BY_PILLOW = "EXIF", "ICC", "PNG text"
_FULLY_READ_FORMATS = "AVIF", "BMP", "HEIF", "PPM", "TIFF"  # besides those that we take apart
_HEIF_PARTS = {"thumbnails": "Thumbnails", "depth_images": "Depth maps"}
_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_Found = Iterator[tuple[str, str, Any]]  # source, name and value


@dataclass(frozen=True)
class Field:
    """One piece of metadata."""

    kind: str  # time, location, device, person, text, identifier, embedded, or other
    source: str  # EXIF, XMP, IPTC, PNG text, or file
    name: str
    value: str


def list_metadata(path: Path) -> list[Field]:
    """Return all the metadata of the image at `path`. Kinds other than "other" identify.

    Raises:
        OSError: if the file cannot be opened.
        ValueError: if it is not a picture, or is damaged.

    Example:
        >>> [field.value for field in list_metadata(Path("a.jpg")) if field.kind == "location"]
        ['-33.860000', '151.200000']
    """
    with open_image(path) as picture:
        found = [*_exif(picture), *_iptc(picture), *_texts(picture), *_parts(picture, path)]
    fields = (Field(_kind(name), source, name, _text(value)) for source, name, value in found)
    order = [*_KINDS, OTHER]
    listed = dict.fromkeys(field for field in fields if field.value)
    return sorted(listed, key=lambda field: order.index(field.kind))


def _kind(name: str) -> str:
    return next((kind for kind, words in _KINDS.items() if re.search(words, name, re.I)), OTHER)


def _exif(picture: Image.Image) -> _Found:
    if picture.format == "PNG":
        picture.load()  # its metadata may follow its pixels
    try:
        # Parsed afresh, because a JPEG is opened in silence with whatever part of it could be.
        exif = Image.Exif()
        exif.load(picture.info.get("exif", b""))
        yield from _exif_tags(picture.getexif())
    except UNREADABLE_METADATA:
        yield "EXIF", "Unreadable segment", "may hold anything"


def _exif_tags(exif: Image.Exif) -> _Found:
    for tag, value in [*exif.items(), *exif.get_ifd(ExifTags.IFD.Exif).items()]:
        name = ExifTags.TAGS.get(tag, f"Tag {tag}")
        if isinstance(value, bytes) and name.startswith("XP"):
            value = value.decode("utf-16-le", "replace")
        elif isinstance(value, bytes) and name == "UserComment":
            value = value[8:].replace(b"\0", b"")  # after the name of its encoding
        if tag not in _STRUCTURE:
            yield "EXIF", name, value
    gps = exif.get_ifd(ExifTags.IFD.GPSInfo)
    yield from (("EXIF", name, value) for name, value in _gps(gps).items())
    if length := exif.get_ifd(ExifTags.IFD.IFD1).get(ExifTags.Base.JpegIFByteCount):
        yield "EXIF", "Thumbnail", f"{length} bytes"


def _gps(tags: Mapping[int, Any]) -> dict[str, Any]:
    """Name the tags, and give the position in signed degrees, as maps take it."""
    named = {ExifTags.GPSTAGS.get(tag, f"GPS tag {tag}"): value for tag, value in tags.items()}
    for name in "GPSLatitude", "GPSLongitude":
        with suppress(KeyError, TypeError, ValueError):  # then it is listed as it is stored
            degrees, minutes, seconds = map(float, named[name])
            sign = -1 if named.pop(f"{name}Ref", "") in ("S", "W") else 1
            named[name] = f"{sign * (degrees + minutes / 60 + seconds / 3600):.6f}"
    return named


def _iptc(picture: Image.Image) -> _Found:
    try:
        records = IptcImagePlugin.getiptcinfo(picture) or {}  # type: ignore[arg-type]
    except (OSError, SyntaxError, IndexError, TypeError):
        yield "IPTC", "Description", "unreadable"
        return
    for (record, number), value in records.items():
        name = _IPTC_NAMES.get(number) if record == 2 else None
        yield "IPTC", name or f"Record {record}:{number}", value


def _texts(picture: Image.Image) -> _Found:
    for name, value in getattr(picture, "text", {}).items():
        if name != "XML:com.adobe.xmp":
            yield "PNG text", name, value
    if packet := picture.info.get("xmp"):
        yield from _xmp(packet)
    profile = picture.info.get("icc_profile")
    if profile and profile != anonymous_profile(profile):
        yield "file", "Colour profile's labels", "maker, name and date"


def _xmp(packet: bytes) -> _Found:
    def walk(element: ElementTree.Element, name: str) -> _Found:
        name = name if element.tag.startswith(_RDF) else element.tag.rpartition("}")[2]
        yield "XMP", name, element.text or ""
        for key, value in element.items():
            if not key.startswith("{http://www.w3.org/"):  # the syntax of RDF and XML
                yield "XMP", key.rpartition("}")[2], value
        for child in element:
            yield from walk(child, name)

    try:
        yield from walk(ElementTree.fromstring(packet.strip(b"\0 \r\n")), "Description")
    except (ElementTree.ParseError, TypeError, LookupError, RecursionError):
        yield "XMP", "Description", packet


def _parts(picture: Image.Image, path: Path) -> _Found:
    """Yield what Pillow does not: comments, unknown blocks, and whatever follows the picture."""
    separate = SEPARATORS.get(picture.format)
    for name, content in separate(path.read_bytes(), None).removed if separate else ():
        if name not in _READ_BY_PILLOW:
            yield "file", name, content if name == "Comment" else f"{len(content):,} bytes"
    if picture.format in ("HEIF", "MPO", "TIFF") and (
        further := getattr(picture, "n_frames", 1) - 1
    ):
        yield "file", "Further frames", further
    for key, name in _HEIF_PARTS.items():
        if parts := picture.info.get(key):
            yield "file", name, len(parts)
    if not separate and picture.format not in _FULLY_READ_FORMATS:
        yield "file", "Unexamined segment", f"{picture.format} files can hold more than is listed"


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    if isinstance(value, bytes):
        text = value.decode(errors="replace").strip("\0")
        return text.strip() if re.sub(r"\s", "", text).isprintable() else f"{len(value):,} bytes"
    return str(value).strip("\0 \t\r\n")
