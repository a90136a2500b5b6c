"""Resuming, stages, mixed data sets and landmarks, on a network so small that a run is quick."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from facedet_fast import Detector
from facedet_fast.cli import main
from facedet_fast.detector.weights import model_of, read_weights
from facedet_fast.training import checkpoints, run, single_stage_task

FORMAT_1 = Path(__file__).parents[1] / "training" / "format_1"
LABELS = "a/one.JPG\n1\n85 62 92 105\nb/one.png\n1\n85 62 92 105\n"
POINTS = "110 100 0 152 100 0 131 122 0 114 142 0 148 142 0 1"
WITH_POINTS = f"# a/one.JPG\n85 62 92 105 {POINTS}\n# b/one.png\n85 62 92 105 {POINTS}\n"


@pytest.fixture(autouse=True)
def small_run(photos, monkeypatch):
    Path("labels.txt").write_text(LABELS)
    shutil.copy(FORMAT_1 / "start", "start")
    monkeypatch.setattr(single_stage_task, "SIDES", range(64, 72, 4))
    monkeypatch.setattr("facedet_fast.cli.train._SHEET_SAMPLES", 1)


def train(*options, rounds=2, start=("--init", "start"), out="run"):
    command = ["train", "labels.txt", "photos", "--steps", "2", "--rounds", str(rounds)]
    return main([*command, *start, "--out", out, *options])


def contents(out="run"):
    return Path(out).read_bytes(), Path(f"{out}.checkpoint").read_bytes()


def fail_with(error):
    def fail(*_):
        raise error

    return fail


def flag_a_face_invalid():
    Path("labels.txt").write_text(LABELS.replace("105\n", "105 0 0 0 1 0 0\n", 1))


@pytest.mark.parametrize("killed_in", ["WorkingSet", "train_round"])
def test_an_overwriting_run_killed_before_its_first_checkpoint_goes_on(monkeypatch, killed_in):
    assert train(out="other", rounds=1) == train() == 0
    earlier, _ = contents()
    with monkeypatch.context() as patch:
        patch.setattr(run, killed_in, fail_with(KeyboardInterrupt))
        assert train("--overwrite", start=("--init", "other")) == 130
    assert Path("run").read_bytes() == earlier
    assert train("--resume", start=("--init", "other")) == 0
    assert train(start=("--init", "other"), out="unbroken") == 0
    assert contents() == contents("unbroken")


def test_an_overwriting_run_that_cannot_start_loses_nothing(capsys):
    assert train() == 0
    before = contents()
    Path("photos/a/one.JPG").write_bytes(Path("photos/a/one.JPG").read_bytes()[:2000])
    assert train("--overwrite") == 1
    assert "one.JPG" in capsys.readouterr().err
    assert contents() == before


def test_a_run_starts_again_if_the_disk_filled_before_its_first_checkpoint(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(run, "save_checkpoint", fail_with(OSError(errno.ENOSPC, "No space left")))
        assert train() == 1
    assert train("--resume") == train(out="unbroken") == 0
    assert contents() == contents("unbroken")


@pytest.mark.parametrize("lost", ["run", "run.checkpoint"])
def test_resuming_restores_a_lost_file(capsys, lost):
    assert train(rounds=1) == 0
    before = contents()
    Path(lost).unlink()
    assert train(rounds=1) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert train("--resume", rounds=1) == 0
    assert contents() == before


@pytest.mark.parametrize(
    "change",
    [
        flag_a_face_invalid,
        lambda: Path("labels.txt").write_text(LABELS.replace("105\n", "105 0 0 0 0 2 0\n")),
        lambda: Path("labels.txt").write_text(WITH_POINTS),
        lambda: Image.open("photos/b/one.png").rotate(180).save("photos/b/one.png"),
    ],
)
def test_resuming_refuses_other_labels_or_pixels(capsys, change):
    Path("labels.txt").write_text(LABELS.replace("105\n", "105 0 0 0 0 0 0\n"))
    assert train(rounds=1) == 0
    before = contents()
    change()
    assert train("--resume") == 1
    assert "another set of photographs and labels" in capsys.readouterr().err
    assert contents() == before


def test_resuming_refuses_the_files_of_another_run(capsys):
    assert train(rounds=1) == train("--learning-rate", "0.01", rounds=1, out="other") == 0
    assert train("--resume", start=("--init", "other")) == 1
    assert "run.checkpoint is from a run with another starting network" in capsys.readouterr().err
    shutil.copy("other", "run")
    assert train("--resume") == 1
    assert "run is from a run with another learning rate" in capsys.readouterr().err
    shutil.copy("start", "foreign")
    assert train("--resume", out="foreign") == 1
    assert Path("foreign").read_bytes() == Path("start").read_bytes()


@pytest.mark.parametrize("start_has_landmarks", [False, True])
def test_a_checkpoint_of_format_1_resumes(capsys, start_has_landmarks):
    if start_has_landmarks:  # as the shipped weights have gained them
        Path("labels.txt").write_text(WITH_POINTS)
        assert train(rounds=1, out="newer") == 0
        shutil.copy("newer", "start")
    for name in "run", "run.checkpoint":
        shutil.copy(FORMAT_1 / name, name)
    old = checkpoints.read_checkpoint(Path("run.checkpoint")).tensors
    Path("labels.txt").write_text(LABELS.replace("85", "86"))
    assert train("--resume") == 1
    Path("labels.txt").write_text(WITH_POINTS)
    assert train("--resume") == train("--resume", rounds=3) == 0
    assert "Resuming after round 1" in capsys.readouterr().out
    new = checkpoints.read_checkpoint(Path("run.checkpoint")).tensors
    assert new.keys() == old.keys()
    assert (old["optimizer.1.0.step"], new["optimizer.1.0.step"]) == (2, 6)
    assert 0 < np.abs(new["network.s8.conv.weight"] - old["network.s8.conv.weight"]).max() < 0.01


def test_stages_follow_one_schedule_from_the_weights_file_alone(monkeypatch, capsys):
    rounds, train_round = [], run.train_round

    def record(task, step, steps, *rest):
        rounds.append((steps, step.optimizer.rate_at(steps.stop + 20)))
        return train_round(task, step, steps, *rest)

    monkeypatch.setattr(run, "train_round", record)
    assert train("--learning-rate", "0.002", "--stop-after", "3", rounds=20, out="whole") == 0
    whole, rounds = rounds, []
    assert train("--learning-rate", "0.002", "--stop-after", "2", rounds=20, out="first") == 0
    Path("first.checkpoint").unlink()
    second = {"rounds": 20, "start": ("--continue-from", "first"), "out": "second"}
    for options, message in (["--seed", "3"], "another seed"), (["--stop-after", "2"], "round 2"):
        assert train(*options, **second) == 1
        assert message in capsys.readouterr().err
    assert train("--stop-after", "3", **second) == 0
    assert rounds == whole
    assert read_weights("second").header["training"]["rounds"] == 3
    assert train(start=("--continue-from", "start")) == train("--stop-after", "3") == 1


def test_a_mixed_data_set_is_learnt_from_but_never_its_held_out_photographs(capsys):
    assert train("--mix", "0.3", "labels.txt", "photos") == 0
    assert "Training on 2 photographs, with 1 held out" in capsys.readouterr().out
    assert train("--mix", "0.4", "labels.txt", "photos", "--resume") == 1


@pytest.mark.parametrize(
    "mix",
    [["labels.txt", "0.2"], ["0.2"], ["0", "x"], ["1", "x"], ["0.5", "x", "--mix", "0.5", "y"]],
)
def test_a_bad_mix_is_refused(capsys, mix):
    with pytest.raises(SystemExit):
        train("--mix", *mix)
    assert "argument --mix" in capsys.readouterr().err


def test_weights_gain_landmarks_from_labels_that_have_them_and_carry_their_threshold():
    assert train(out="boxes") == 0
    assert Detector("boxes")("photos/a/one.JPG").landmarks is None
    Path("labels.txt").write_text(WITH_POINTS)
    assert train() == 0
    assert Detector("run")("photos/a/one.JPG").landmarks.shape[1:] == (5, 2)
    assert model_of(read_weights("run")).threshold == 0.5  # one held-out face says little
