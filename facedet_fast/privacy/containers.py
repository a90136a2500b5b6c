"""Taking JPEG, PNG, WebP and GIF files apart, into what draws the picture and all the rest.

Only parts that are known to draw the picture are kept, so unknown metadata cannot slip through.
"""

import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple


class Separated(NamedTuple):
    """A file that holds only the picture, and the name and content of each part left out."""

    picture: bytes
    removed: list[tuple[str, bytes]]


# Frame headers, coding tables, scans, line counts and restart intervals.
_JPEG_CODING = {*range(0xC0, 0xD0), 0xDA, 0xDB, 0xDC, 0xDD} - {0xC8}
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_JPEG_NAMES = {0xE0: "JFIF thumbnail", 0xED: "Photoshop resources", 0xFE: "Comment"}
_JPEG_SIGNATURES = {b"Exif\0": "EXIF", b"http://ns.adobe.com/x": "XMP", b"ICC_PROFILE\0": "ICC"}
_PNG_COLOUR = b"gAMA", b"cHRM", b"sRGB", b"cICP"
_PNG_PICTURE = b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"acTL", b"fcTL", b"fdAT", b"IEND", *_PNG_COLOUR
_WEBP_PICTURE = b"VP8 ", b"VP8L", b"ALPH", b"ANIM"
_CHUNK_NAMES = {b"eXIf": "EXIF", b"EXIF": "EXIF", b"XMP ": "XMP", b"iCCP": "ICC", b"ICCP": "ICC"}
_CHUNK_NAMES |= dict.fromkeys([b"tEXt", b"zTXt", b"iTXt"], "PNG text")


def separate_jpeg(data: bytes, profile: bytes | None = None) -> Separated:
    """Separate a JPEG, giving the picture the colour profile `profile`."""
    header, kept, removed = [b"\xff\xd8"], [], []
    at = 2
    while (marker := _next_marker(data, at))[0] != b"\xff\xd9":
        code, start = marker[0][1], marker.end() + 2
        at = marker.end() + max(2, int.from_bytes(data[marker.end() : start]))
        body = data[start:at]
        if code in _JPEG_CODING:
            at = _next_marker(data, at).start() if code == 0xDA else at
            kept.append(data[marker.start() : at])
        elif code == 0xE0 and body.startswith(b"JFIF\0"):
            header.append(_segment(code, body[:12] + b"\0\0"))
            if thumbnail := body[14:]:
                removed.append((_JPEG_NAMES[code], thumbnail))
        elif code == 0xEE and body.startswith(b"Adobe"):  # says how the channels are coded
            header.append(_segment(code, body[:12]))
        else:
            names = (name for start, name in _JPEG_SIGNATURES.items() if body.startswith(start))
            removed.append((next(names, _JPEG_NAMES.get(code, f"APP{code - 0xE0} segment")), body))
    if profile:
        pieces = [profile[start : start + 65_000] for start in range(0, len(profile), 65_000)]
        for number, piece in enumerate(pieces, 1):
            header.append(_segment(0xE2, b"ICC_PROFILE\0" + bytes([number, len(pieces)]) + piece))
    return Separated(
        b"".join([*header, *kept, b"\xff\xd9"]), removed + _trailing(data, marker.end())
    )


def separate_png(data: bytes, profile: bytes | None = None) -> Separated:
    """Separate a PNG, giving the picture the colour profile `profile`."""
    kept, removed = [data[:8]], []
    at = 8
    for kind, body in _png_chunks(data):
        at += len(body) + 12
        if kind in _PNG_PICTURE:
            kept.append(_png_chunk(kind, body))
        else:
            removed.append((_chunk_name(kind), body))
    if profile:
        kept.insert(2, _png_chunk(b"iCCP", b"ICC\0\0" + zlib.compress(profile)))
    return Separated(b"".join(kept), removed + _trailing(data, at))


def with_png_colour(data: bytes, original: bytes) -> bytes:
    """Return a newly encoded PNG with the gamma and the primaries of `original`."""
    colour = [_png_chunk(kind, body) for kind, body in _png_chunks(original) if kind in _PNG_COLOUR]
    return b"".join([data[:33], *colour, data[33:]])  # after the header chunk


def _png_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at, kind = 8, b""
    while kind != b"IEND":
        length, kind = struct.unpack(">I4s", _take(data, at, 8))
        yield kind, _take(data, at + 8, length)
        at += length + 12


def separate_webp(data: bytes, profile: bytes | None = None) -> Separated:
    """Separate a WebP, giving the picture the colour profile `profile`."""
    removed = []

    def picture_chunks(chunks: bytes) -> bytes:
        kept, at = [], 0
        while at < len(chunks):
            kind, length = struct.unpack("<4sI", _take(chunks, at, 8))
            body = _take(chunks, at + 8, length)
            at += 8 + length + length % 2
            if kind == b"VP8X":
                flags = body[0] & 0x12 | (0x20 if profile else 0)  # alpha, animation; profile
                kept.append(_webp_chunk(kind, bytes([flags, 0, 0, 0]) + body[4:10]))
                kept.append(_webp_chunk(b"ICCP", profile) if profile else b"")
            elif kind == b"ANMF":
                kept.append(_webp_chunk(kind, body[:16] + picture_chunks(body[16:])))
            elif kind in _WEBP_PICTURE:
                kept.append(_webp_chunk(kind, body))
            else:
                removed.append((_chunk_name(kind), body))
        return b"".join(kept)

    length = int.from_bytes(data[4:8], "little")
    picture = _webp_chunk(b"RIFF", b"WEBP" + picture_chunks(_take(data, 12, length - 4)))
    return Separated(picture, removed + _trailing(data, 8 + length))


def separate_gif(data: bytes, profile: bytes | None = None) -> Separated:
    """Separate a GIF. The format has no colour profile that Pillow reads."""

    def palette(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    at = 13 + palette(data[10])
    kept, removed = [data[:at]], []
    while (introducer := _take(data, at, 1)) != b";":
        start, is_frame = at, introducer == b","
        at += 11 + palette(data[at + 9]) if is_frame else 2
        while length := _take(data, at, 1)[0]:
            at += length + 1
        at += 1
        block = data[start:at]
        if is_frame or block.startswith((b"!\xf9", b"!\xff\x0bNETSCAPE2.0")):  # timing, looping
            kept.append(block)
        else:
            removed.append(("Comment" if block[1] == 0xFE else "GIF extension", block[3:-1]))
    return Separated(b"".join([*kept, b";"]), removed + _trailing(data, at + 1))


SEPARATORS: dict[str | None, Callable[[bytes, bytes | None], Separated]] = {
    "GIF": separate_gif,
    "JPEG": separate_jpeg,
    "MPO": separate_jpeg,
    "PNG": separate_png,
    "WEBP": separate_webp,
}


def _take(data: bytes, at: int, length: int) -> bytes:
    if at + length > len(data):
        raise EOFError("the file is cut short")
    return data[at : at + length]


def _next_marker(data: bytes, at: int) -> re.Match[bytes]:
    if marker := _JPEG_MARKER.search(data, at):
        return marker
    raise EOFError("the file is cut short")


def _trailing(data: bytes, end: int) -> list[tuple[str, bytes]]:
    return [("Data after the picture", data[end:])] if data[end:].strip(b"\0") else []


def _chunk_name(kind: bytes) -> str:
    return _CHUNK_NAMES.get(kind, f"{kind.decode('latin-1')} chunk")


def _segment(code: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, code, len(body) + 2) + body


def _png_chunk(kind: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)


def _webp_chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack("<4sI", kind, len(body)) + body + b"\0" * (len(body) % 2)
