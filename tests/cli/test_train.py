import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import facedet_fast
from facedet_fast import Detector
from facedet_fast.cli import main
from facedet_fast.detector.weights import read_weights
from facedet_fast.training import run

TRAIN = ["train", "labels.txt", "photos", "--rounds", "2", "--steps", "1"]


@pytest.fixture(autouse=True)
def labels(photos):
    Path("labels.txt").write_text("a/one.JPG\n1\n85 62 92 105\nb/one.png\n1\n85 62 92 105\n")


@pytest.mark.parametrize("model", ["single-stage", "window"])
def test_a_seed_gives_the_same_weights_and_detect_reads_them(capsys, model):
    Path("trees").mkdir()
    Image.new("RGB", (90, 60), "green").save("trees/tree.webp")
    for out, seed in ("runs/first", "1"), ("runs/again", "1"), ("runs/other", "2"):
        assert (
            main([*TRAIN, "--negatives", "trees", "--out", out, "--seed", seed, "--model", model])
            == 0
        )
    assert "Training on 2 photographs, with 1 held out" in capsys.readouterr().out
    first, again, other = (Path("runs", name).read_bytes() for name in ("first", "again", "other"))
    assert first == again != other
    assert main(["detect", "photos", "--weights", "runs/first"]) == 0


@pytest.mark.parametrize("model", ["single-stage", "window"])
def test_a_stopped_run_resumes_to_the_same_state(monkeypatch, capsys, model):
    command = [*TRAIN, "--model", model, "--resume", "--out"]
    assert main([*command, "unbroken"]) == 0
    train_round = run.train_round

    def stop_in_the_second_round(task, step, steps, *rest):
        if steps.start > 0:
            raise KeyboardInterrupt
        return train_round(task, step, steps, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(run, "train_round", stop_in_the_second_round)
        assert main([*command, "stopped"]) == 130
    assert main([*command, "stopped", "--seed", "5"]) == 1
    assert "another seed: 0, not 5" in capsys.readouterr().err
    assert main([*command, "stopped"]) == 0
    assert "Resuming after round 1" in capsys.readouterr().out
    for suffix in "", ".checkpoint":
        assert Path(f"stopped{suffix}").read_bytes() == Path(f"unbroken{suffix}").read_bytes()
    assert main(["detect", "photos", "--weights", "stopped.checkpoint"]) == 1
    assert "this is a training checkpoint" in capsys.readouterr().err


def test_two_workers_under_torchrun_learn_from_both_their_batches():
    options = [*TRAIN, "--model", "lab", "--out"]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    printed = subprocess.check_output(
        [*torchrun, "--nproc-per-node=2", "-m", "facedet_fast", *options, "shared"],
        env={**os.environ, "PYTHONPATH": str(Path(facedet_fast.__file__).parents[1])},
        text=True,
        timeout=300,
    )
    assert printed.count("round 2/2") == 1
    assert main([*options, "alone"]) == 0
    shared, alone = (read_weights(Path(name)).tensors["0.weight"] for name in ("shared", "alone"))
    assert 1e-3 < abs(shared - alone).max() < 0.02


def test_fine_tuning_starts_from_our_weights_and_saves_a_sheet(capsys):
    assert main([*TRAIN, "--init", "single-stage", "--out", "tuned"]) == 0
    assert main(["detect", "photos/a", "--weights", "tuned"]) == 0
    assert "1 face" in capsys.readouterr().out
    (tuned,), (shipped,) = (Detector(one)("photos/a/one.JPG").landmarks for one in ("tuned", None))
    assert abs(tuned - shipped).max() < 4  # though these labels have no points
    with Image.open("tuned-samples.jpg") as sheet:
        assert sheet.width == 2 * sheet.height
    assert main([*TRAIN, "--init", "tuned", "--out", "tuned", "--overwrite"]) == 1
    assert "would replace tuned" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--device", "tpu"], "device must be"),
        (["--device", "cuda:99"], "CUDA device"),
        (["--init", "window", "--model", "lab"], "holds a window32"),
        (["--backbone", "labels.txt"], "labels.txt: not a ResNet-18"),
    ],
)
def test_bad_options(capsys, options, message):
    assert main([*TRAIN, "--out", "weights", *options]) == 1
    assert message in capsys.readouterr().err


def test_existing_weights_are_replaced_only_on_request(capsys):
    Path("weights").write_bytes(b"mine")
    assert main([*TRAIN, "--out", "weights"]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert Path("weights").read_bytes() == b"mine"
    assert main([*TRAIN, "--out", "weights", "--overwrite"]) == 0
    assert Path("weights").read_bytes() != b"mine"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a/one.JPG\n1\n85 62\n", "labels.txt:3: expected the numbers"),
        ("a/one.JPG\n1\n85 62 92 105\n", "at least two labelled photographs"),
        ("a/one.JPG\n1\n.3 .2 .4 .4\nb/one.png\n0\n", "no valid face at least 7 px high"),
    ],
)
def test_unusable_labels(capsys, text, message):
    Path("labels.txt").write_text(text)
    assert main([*TRAIN, "--out", "weights"]) == 1
    assert message in capsys.readouterr().err
