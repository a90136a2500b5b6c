"""Writing files, so that a final name never holds part of one, and every error names its file."""

import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

_DESCRIPTOR_FOLDER = r"/dev/fd|/proc/\d+(/task/\d+)?/fd"


def replace_file(path: Path, content: bytes) -> None:
    """Write `content` to `path`. A failure or a kill leaves what was there before.

    A file that is replaced keeps its permissions, and a symbolic link keeps pointing to it.

    Raises:
        OSError: with `path` as its filename.
    """
    with _errors_naming(path):
        if is_stream(path):
            return append_to_file(path, content)
        target = Path(os.path.realpath(path))
        _remove_abandoned_partials(target)
        with _partial_file(target, content, durable=True) as partial:
            partial.replace(target)


def create_file(path: Path, content: bytes) -> None:
    """Write `content` to `path`, which must be new. Its folder is made if need be.

    Raises:
        OSError: with `path` as its filename; `FileExistsError` if that is taken.
    """
    if is_stream(path):
        return append_to_file(path, content)
    path.parent.mkdir(parents=True, exist_ok=True)
    with _errors_naming(path), _partial_file(path, content) as partial:
        _rename_to_free_name(partial, path)


def write_new_file(path: Path, content: bytes) -> Path:
    """Write `content` to `path`, or with `-2` and so on added to its stem if that is taken.

    Returns:
        The path written.

    Raises:
        OSError: with `path` as its filename.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with _errors_naming(path), _partial_file(path, content) as partial:
        free = path
        for number in count(2):
            with suppress(FileExistsError):
                _rename_to_free_name(partial, free)
                break
            free = path.with_stem(f"{path.stem}-{number}")
    return free


def append_to_file(path: Path, content: bytes) -> None:
    """Add `content` to the end of `path`. After a failure, a regular file holds none of it.

    Raises:
        OSError: with `path` as its filename.
    """
    with _errors_naming(path), open(path, "ab", buffering=0) as file:
        length, rest = os.fstat(file.fileno()).st_size, memoryview(content)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except BaseException:
            with suppress(OSError):  # a pipe cannot take anything back
                file.truncate(length)
            raise


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe, a device or an open descriptor, which no rename may replace."""
    try:
        mode = path.stat().st_mode
    except OSError:
        return False
    # /dev/stdout leads to a regular file when the shell has redirected it to one.
    while not re.fullmatch(_DESCRIPTOR_FOLDER, os.path.realpath(path.parent)):
        if not path.is_symlink():
            return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))
        path = path.parent / path.readlink()
    return True


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    """A failed write names no file, and a failed rename names the temporary one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def _partial_prefix(target: Path) -> str:
    """Short, because the target's own name may already be as long as a name can be."""
    return f".{zlib.crc32(os.fsencode(target.name)):08x}-"


@contextmanager
def _partial_file(target: Path, content: bytes, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden file beside `target` that holds `content`, and remove it afterwards.

    A `durable` one is to replace `target`, so it takes its permissions and is flushed to disk.
    """
    name = f"{_partial_prefix(target)}{os.getpid()}-{os.urandom(4).hex()}.partial"
    partial = target.parent / name
    try:
        with partial.open("xb") as file:
            if durable:
                with suppress(OSError):  # it is new, or the file system has no permissions
                    partial.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        yield partial
    finally:
        with suppress(OSError):
            partial.unlink()


def _remove_abandoned_partials(target: Path) -> None:
    """Remove what killed processes left of their attempts to write `target`."""
    if os.name != "posix":
        return
    for partial in target.parent.glob(f"{_partial_prefix(target)}[0-9]*-*.partial"):
        with suppress(OSError, ValueError, OverflowError):
            try:
                os.kill(int(partial.name.split("-")[1]), 0)  # signal 0 only asks if it is alive
            except ProcessLookupError:
                partial.unlink()


def _rename_to_free_name(partial: Path, path: Path) -> None:
    """Raise `FileExistsError` where a rename would replace a file."""
    try:
        os.link(partial, path)
    except FileExistsError:
        raise
    except OSError:  # FAT and many network file systems have no hard links
        path.touch(exist_ok=False)
        try:
            partial.replace(path)
        except BaseException:
            path.unlink()
            raise
