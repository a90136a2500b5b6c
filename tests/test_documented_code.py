import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from facedet_fast.reports.sample import sample_photograph

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", ["drop_in_nms", "swap_convolutions", "share_features"])
def test_examples_agree_with_what_they_replace(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert re.search(r"the same .*: True", capsys.readouterr().out)


def test_the_readmes_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample_photograph().save("party.jpg")
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL):
        exec(code, names)
    assert len(names["faces"]) == 1
    assert names["kept"].tolist() == [0, 2]
    assert names["features"].shape == (1, 16, 224, 224)
    assert names["score_map"].shape == (1, 1, 49, 49)


def test_the_video_example_blurs_the_face_in_every_frame(tmp_path):
    av = pytest.importorskip("av")
    portrait, source, target = sample_photograph().reduce(2), tmp_path / "a.mkv", tmp_path / "b.mp4"
    with av.open(source, "w") as container:
        stream = container.add_stream("ffv1", 10, width=portrait.width, height=portrait.height)
        for frame in [*(av.VideoFrame.from_image(portrait) for _ in range(6)), None]:
            container.mux(stream.encode(frame))
    runpy.run_path(str(ROOT / "examples" / "blur_video.py"))["main"](str(source), str(target))
    with av.open(target) as container:
        frames = list(container.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(6) / 10)

    def detail(picture, box):
        return np.diff(np.asarray(picture.crop(box), float), axis=1).std()

    face, medals = (90, 65, 175, 165), (120, 220, 250, 295)
    for picture in (frame.to_image() for frame in frames):
        assert detail(picture, face) < 0.25 * detail(portrait, face)
        assert detail(picture, medals) > 0.75 * detail(portrait, medals)
