"""ICC colour profiles, which colours depend on but which also name devices, owners and dates."""

import re
import struct

# The tags that convert colours: primaries, curves, look-up tables, white point and adaptation.
_COLOUR_TAG = re.compile(rb"[rgb]XYZ|[rgbk]TRC|(A2B|B2A|D2B|B2D)\d|wtpt|bkpt|chad|chrm|cicp|gamt")
_DESCRIPTION = "Colour profile"


def anonymous_profile(profile: bytes | None) -> bytes | None:
    """Return a profile that gives the same colours and says nothing else, if `profile` is one."""
    if not profile or profile[36:40] != b"acsp":
        return None
    table = profile[132 : 132 + 12 * int.from_bytes(profile[128:132])]
    tags = {
        name: profile[start : start + length]
        for name, start, length in struct.iter_unpack(">4sII", table)
        if _COLOUR_TAG.fullmatch(name)
    }
    tags |= _required_text(version=profile[8])
    entries, body, starts = b"", b"", {}
    for name, content in tags.items():
        if content not in starts:  # tags often share one curve or table
            starts[content] = 132 + 12 * len(tags) + len(body)
            body += content + bytes(-len(content) % 4)
        entries += struct.pack(">4sII", name, starts[content], len(content))
    header = bytearray(128)
    header[:4] = (132 + len(entries) + len(body)).to_bytes(4)
    header[8:24] = profile[8:24]  # version, class and colour spaces
    header[24:40] = struct.pack(">6H4s", 2000, 1, 1, 0, 0, 0, b"acsp")  # a date is required
    header[64:80] = profile[64:80]  # rendering intent and illuminant
    return bytes(header) + len(tags).to_bytes(4) + entries + body


def _required_text(version: int) -> dict[bytes, bytes]:
    if version >= 4:
        text = _DESCRIPTION.encode("utf-16-be")
        tag = struct.pack(">4s4xII4sII", b"mluc", 1, 12, b"enUS", len(text), 28) + text
        return {b"desc": tag, b"cprt": tag}
    text = _DESCRIPTION.encode() + b"\0"
    description = struct.pack(">4s4xI", b"desc", len(text)) + text + bytes(78)
    return {b"desc": description, b"cprt": b"text" + bytes(4) + text}
