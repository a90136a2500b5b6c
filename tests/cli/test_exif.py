import json
from pathlib import Path

from PIL import Image

from facedet_fast.cli import main


def save(name, artist="[bold]\x1b[2JA. Name"):
    exif = Image.Exif()
    exif.update({0x013B: artist, 0x0112: 6})
    Image.new("RGB", (32, 16)).save(name, exif=exif)


def test_the_table_shows_values_as_text(capsys):
    save("a.jpg")
    assert main(["exif", "a.jpg", "photos/b"]) == 0
    out = capsys.readouterr().out
    assert "a.jpg: 1 identifying of 2 fields" in out
    assert "[bold] [2JA. Name" in out
    assert "one.png: no metadata" in out


def test_copies_replace_neither_inputs_nor_each_other(capsys):
    save("a.jpg")
    save("photos/a.jpg")
    before = Path("a.jpg").read_bytes()
    assert main(["exif", "a.jpg", "photos/a.jpg", "--strip", ".", "--json"]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [line["copy"] for line in lines] == ["a-2.jpg", "a-3.jpg"]
    assert lines[0]["fields"][0]["name"] == "Artist"
    assert Path("a.jpg").read_bytes() == before
    with Image.open("a-2.jpg") as copy:
        assert (copy.size, dict(copy.getexif())) == ((16, 32), {})


def test_folders_keep_their_layout_and_copies_are_not_copied_again():
    for _ in range(2):
        assert main(["exif", "photos", "--strip", "photos/clean"]) == 0
    copies = {str(path.relative_to("photos/clean")) for path in Path("photos/clean").rglob("*.*")}
    assert copies == {"a/one.JPG", "a/one-2.JPG", "b/one.png", "b/one-2.png"}


def test_unreadable_files_are_reported_and_the_rest_are_stripped(capsys):
    Path("photos/a/broken.jpg").write_text("no")
    Path("photos/a/phone.HEIC").write_text("no")
    Path("empty").mkdir()
    assert main(["exif", "photos", "absent.jpg", "empty", "--strip", "clean"]) == 1
    errors = capsys.readouterr().err
    assert all(name in errors for name in ("broken.jpg", "phone.HEIC", "absent.jpg", "empty"))
    assert sorted(path.name for path in Path("clean").rglob("*.*")) == ["one.JPG", "one.png"]
