"""Users' text, such as a file's name, made safe to print."""

import re

# Control codes, line breaks, marks that reverse text, and the bytes of a name that is not UTF-8.
_UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    r"""Return `text` on one line, with whatever a terminal would act on written as `\x1b` is."""
    if text.isprintable():
        return text
    return re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)
