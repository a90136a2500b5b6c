import io
import threading
from itertools import count, islice

import numpy as np
import pytest
import torch
from PIL import Image

from facedet_fast import Detector, set_num_threads
from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.reports.sample import sample_photograph

PORTRAIT = np.asarray(sample_photograph().reduce(4))
FRAMES = [np.roll(PORTRAIT, 4 * shift, axis=1) for shift in range(8)]


@pytest.fixture(autouse=True, params=[1, 3])
def threads(request):
    set_num_threads(request.param)
    return request.param


def boxes_of(results):
    return [faces.boxes.tolist() for faces in results]


def array_buffer(_):
    buffer = np.empty_like(PORTRAIT)
    for frame in FRAMES:
        buffer[:] = frame
        yield buffer


def tensor_buffer(folder):
    return (torch.from_numpy(buffer).permute(2, 0, 1) for buffer in array_buffer(folder))


def closed_pictures(_):
    for frame in FRAMES:
        with Image.fromarray(frame) as picture:
            yield picture
        picture.close()


def one_file(_):
    file = io.BytesIO()
    for frame in FRAMES:
        file.seek(0)
        Image.fromarray(frame).save(file, "BMP")
        yield file


def one_path(folder):
    for frame in FRAMES:
        Image.fromarray(frame).save(folder / "latest.bmp")
        yield folder / "latest.bmp"


@pytest.mark.parametrize(
    "source", [array_buffer, tensor_buffer, closed_pictures, one_file, one_path]
)
def test_a_source_may_reuse_what_it_yields(source, tmp_path, monkeypatch):
    expected = boxes_of(map(Detector(), FRAMES))
    assert len({str(boxes) for boxes in expected}) == len(FRAMES)
    moved_on, start = threading.Event(), CpuRunner.start

    def late_start(*arguments):
        assert moved_on.wait(30)  # which also shows that reading goes on during a search
        return start(*arguments)

    def frames():
        for nth, frame in enumerate(source(tmp_path)):
            if nth == 1:
                moved_on.set()
            yield frame

    monkeypatch.setattr(CpuRunner, "start", late_start)
    assert boxes_of(Detector().stream(frames())) == expected


def test_an_endless_source_is_read_lazily_and_closing_ends_the_workers(threads):
    read, before = count(), threading.active_count()
    frames = (PORTRAIT for _ in read)
    stream = Detector().stream(frames)
    assert next(read) == 0
    assert [len(faces) for faces in islice(stream, 20)] == [1] * 20
    stream.close()
    assert next(read) <= 1 + 20 + 2 * threads
    assert threading.active_count() == before
    assert next(frames) is PORTRAIT  # the source is still the caller's


def failing_source():
    yield from FRAMES
    raise KeyError("the camera")


@pytest.mark.parametrize("batches", [False, True])
@pytest.mark.parametrize(
    ("source", "error"),
    [
        (failing_source, KeyError),
        (lambda: [*FRAMES, "missing.jpg", *FRAMES], FileNotFoundError),
        (lambda: [*FRAMES, PORTRAIT.astype(int), None], TypeError),
        (lambda: [*FRAMES, PORTRAIT[..., :2], "missing.jpg"], ValueError),
    ],
)
def test_an_error_comes_after_the_earlier_faces(source, error, batches, monkeypatch):
    if batches:  # as on a GPU
        monkeypatch.setattr(CpuRunner, "finish", lambda _, started: list(started))
    stream = Detector().stream(source())
    assert boxes_of(islice(stream, len(FRAMES))) == boxes_of(map(Detector(), FRAMES))
    with pytest.raises(error):
        next(stream)


def test_a_batch_array_in_opencvs_order_and_any_orientation():
    detector, turned = Detector(orientations="any"), np.stack(FRAMES[:3])[:, ::-1]
    found = detector.stream(turned[..., ::-1], bgr=True)
    assert boxes_of(found) == boxes_of(map(detector, turned))


@pytest.mark.parametrize("images", ["video.mkv", b"bytes", PORTRAIT, io.BytesIO(), 3])
def test_what_is_no_iterable_of_images_is_refused_at_once(images):
    with pytest.raises(TypeError, match="iterable"):
        Detector().stream(images)
