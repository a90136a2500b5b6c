"""Standard output and error, when their reader leaves early as `head` does."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO


def discard_output(stream: TextIO) -> None:
    """Send the rest of `stream` nowhere. Python would complain again when it flushes at exit."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def outliving_the_reader() -> Iterator[None]:
    """Go on without printing once the reader has left, so that files are still written."""
    streams = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = (stream and _Unbreakable(stream) for stream in streams)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = streams


class _Unbreakable:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except BrokenPipeError:
            discard_output(self._stream)
        return len(text)
