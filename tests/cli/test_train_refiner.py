"""`train --model refiner`, behind the shipped first stage."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from facedet_fast import Detector
from facedet_fast.cli import main
from facedet_fast.detector.weights import model_of, read_weights, write_weights

FORMAT_1 = Path(__file__).parents[1] / "training" / "format_1"


@pytest.fixture(autouse=True)
def first_stage(photos):
    Path("labels.txt").write_text("a/one.JPG\n1\n85 62 92 105\nb/one.png\n1\n85 62 92 105\n")
    weights = read_weights()
    own = {name: value for name, value in weights.tensors.items() if "refiner" not in name}
    write_weights(Path("first"), replace(model_of(weights), refiner=None).header(), own)
    return own


def train(*options, out="run", rounds=2):
    command = ["train", "labels.txt", "photos", "--steps", "2", "--batch-size", "8"]
    return main([*command, "--rounds", str(rounds), "--out", out, *options])


def test_a_new_refiner_joins_an_unchanged_first_stage(first_stage, capsys):
    assert train("--model", "refiner", "--init", "first") == 0
    assert "--model refiner" not in capsys.readouterr().out
    trained = read_weights("run")
    for name, value in first_stage.items():
        np.testing.assert_array_equal(trained.tensors[name], value)
    assert trained.tensors["refiner.head.conv.weight"].any()
    faces = Detector("run")("photos/b/one.png")
    assert faces.landmarks.shape == (1, 5, 2)


def test_resuming_equals_an_unbroken_run_and_refuses_another_first_stage(capsys):
    options = "--model", "refiner", "--resume", "--init"
    assert train(*options, "first", "--stop-after", "1") == train(*options, "first") == 0
    assert train(*options, "first", out="unbroken") == 0
    resumed, unbroken = (
        read_weights(f"{n}.checkpoint", checkpoint=True) for n in ("run", "unbroken")
    )
    for name, value in unbroken.tensors.items():
        np.testing.assert_array_equal(resumed.tensors[name], value)
    assert train(*options, "single-stage") == 1
    assert "another starting network" in capsys.readouterr().err


def test_a_stage_goes_on_from_the_weights_alone():
    assert train("--model", "refiner", "--init", "first", "--stop-after", "1", out="stage") == 0
    assert train("--model", "refiner", "--continue-from", "stage") == 0
    assert read_weights("run").header["training"]["rounds"] == 2


def test_the_shipped_refiner_is_fine_tuned_and_not_replaced():
    assert train("--model", "refiner", "--init", "single-stage", rounds=1) == 0
    before, after = (
        read_weights(one).tensors["refiner.dense.conv.weight"] for one in (None, "run")
    )
    assert 0 < np.abs(after - before).mean() < 0.1 * np.abs(before).mean()


def test_a_first_stage_without_landmarks_or_candidates_still_gives_batches():
    assert train("--model", "refiner", "--init", str(FORMAT_1 / "start"), rounds=1) == 0
    assert Detector("run")("photos/b/one.png").landmarks is None


def test_after_fine_tuning_on_boxes_the_refiner_gives_only_landmarks_until_it_is_trained(capsys):
    assert train("--init", "single-stage", rounds=1) == 0
    assert "--model refiner --init run" in capsys.readouterr().out
    trained = read_weights("run")
    write_weights(Path("bare"), replace(model_of(trained), refiner=None).header(), trained.tensors)
    faces, bare = (Detector(name)("photos/b/one.png") for name in ("run", "bare"))
    np.testing.assert_array_equal(faces.boxes, bare.boxes)
    np.testing.assert_allclose(faces.scores, bare.scores, 1e-6)
    assert (faces.landmarks != bare.landmarks).all()
    assert train("--model", "refiner", "--init", "run", rounds=1, out="both") == 0
    assert model_of(read_weights("both")).refiner.box_share > 0


def test_fine_tuning_on_landmarks_drops_the_refiner():
    face = "85 62 92 105 110 100 0 152 100 0 131 122 0 114 142 0 148 142 0 1"
    Path("labels.txt").write_text(f"# a/one.JPG\n{face}\n# b/one.png\n{face}\n")
    assert train("--init", "single-stage", rounds=1) == 0
    trained = read_weights("run")
    assert model_of(trained).refiner is None
    assert not any("refiner" in name for name in trained.tensors)


@pytest.mark.parametrize(
    ("options", "message"), [([], "needs --init"), (["--init", "window"], "a window model")]
)
def test_a_refiner_needs_a_first_stage(capsys, options, message):
    assert train("--model", "refiner", *options) == 1
    assert message in capsys.readouterr().err
