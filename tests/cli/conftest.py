import pytest

from facedet_fast.reports.sample import sample_photograph


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    """Works in an empty folder, with one half-size portrait in each of photos/a and photos/b."""
    monkeypatch.chdir(tmp_path)
    portrait = sample_photograph().reduce(2)
    for name in "a/one.JPG", "b/one.png":
        (tmp_path / "photos" / name).parent.mkdir(parents=True)
        portrait.save(tmp_path / "photos" / name)
    return tmp_path / "photos"
