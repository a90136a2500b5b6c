import errno
import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from facedet_fast import files
from facedet_fast.files import append_to_file, create_file, replace_file, write_new_file

WRITERS = [replace_file, create_file, write_new_file]


@pytest.fixture(params=["hard links", "no hard links"])
def folder(request, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", refuse)
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def fail_on_a_full_disk(write, path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as caught:
            write(path, bytes(100))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.filename == str(path)


@pytest.mark.parametrize("write", WRITERS)
def test_the_longest_name_with_the_usual_permissions(folder, write):
    (folder / "plain").touch()
    write(path := folder / ("n" * 255), b"new")
    assert contents(folder) == {path.name: b"new", "plain": b""}
    assert path.stat().st_mode == (folder / "plain").stat().st_mode


@pytest.mark.parametrize("write", WRITERS)
def test_a_full_disk_leaves_nothing(folder, write):
    fail_on_a_full_disk(write, folder / "a")
    assert contents(folder) == {}


@pytest.mark.parametrize("write", [replace_file, append_to_file])
def test_a_full_disk_leaves_what_was_there(tmp_path, write):
    (tmp_path / "a").write_bytes(b"old")
    fail_on_a_full_disk(write, tmp_path / "a")
    assert contents(tmp_path) == {"a": b"old"}


def test_new_files_replace_nothing(folder):
    with ThreadPoolExecutor(4) as pool:
        paths = list(
            pool.map(write_new_file, [folder / "a.jpg"] * 8, [b"%d" % n for n in range(8)])
        )
    assert contents(folder) == {path.name: b"%d" % n for n, path in enumerate(paths)}
    with pytest.raises(FileExistsError, match=r"a-8\.jpg"):
        create_file(folder / "a-8.jpg", b"new")
    (folder / "link").symlink_to("absent")
    assert write_new_file(folder / "link", b"new").name == "link-2"


def test_replacing_keeps_links_and_permissions(tmp_path):
    (real := tmp_path / "real").write_bytes(b"old")
    real.chmod(0o600)
    (tmp_path / "link").symlink_to("real")
    replace_file(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", 0o600)


@pytest.mark.parametrize("write", [replace_file, create_file])
def test_pipes_and_descriptors_are_written_in_place(tmp_path, write):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as reader:
        received = reader.submit(pipe.read_bytes)
        write(pipe, b"new")
    assert (received.result(), pipe.is_fifo()) == (b"new", True)
    with open(tmp_path / "redirected", "w+b") as file:
        write(Path(f"/dev/fd/{file.fileno()}"), b"new")
        assert file.read() == b"new"


def test_a_kill_leaves_the_old_file_and_the_next_write_clears_up(tmp_path):
    (path := tmp_path / "a").write_bytes(b"old")
    script = (
        "import os, runpy, sys; os.fsync = lambda _: os.kill(os.getpid(), 9);"
        "runpy.run_path(sys.argv[1])['replace_file'](__import__('pathlib').Path(sys.argv[2]), b'x')"
    )
    killed = subprocess.run([sys.executable, "-c", script, files.__file__, path])
    assert killed.returncode == -signal.SIGKILL
    assert (path.read_bytes(), len(contents(tmp_path))) == (b"old", 2)
    replace_file(path, b"new")
    assert contents(tmp_path) == {"a": b"new"}
