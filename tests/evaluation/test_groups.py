import numpy as np
import pytest
from scipy.stats import binomtest

from facedet_fast.evaluation import evaluate, read_groups
from facedet_fast.evaluation.rates import compare_rates, confidence_interval
from tests.evaluation.scenes import found, photograph, square

PHOTOGRAPHS = [
    photograph([square(0), square(1), square(2, 15)], path="set/a.jpg", blur=[0, 2, 2]),
    photograph([square(0), square(1)], ignored=[0], path="set/b.jpg", blur=[0, 0]),
    photograph([], path="set/c.jpg"),
]
DETECTIONS = [found([square(0), square(5)]), found([square(1)]), found([square(0)])]
CLEAN = "file,face,age\na.jpg,0,Old\na.jpg,1,Young\nb.jpg,0,Young\nb.jpg,1,Old\n"


def rates(*groups):
    """Each group is (samples, errors), with a photograph for every sample."""
    correct = np.concatenate([np.arange(samples) >= errors for samples, errors in groups])
    indices = np.arange(len(correct))
    return compare_rates(correct, indices, np.split(indices, np.cumsum(groups, axis=0)[:-1, 0]))


def summary(groups):
    return [(group.name, group.recall.samples, group.recall.errors) for group in groups]


@pytest.fixture
def grouped(tmp_path):
    def run(text):
        (tmp_path / "groups.csv").write_bytes(text.encode())
        groupings = read_groups(tmp_path / "groups.csv", PHOTOGRAPHS)
        return evaluate(PHOTOGRAPHS, DETECTIONS, groupings=groupings).groups

    return run


def test_a_ratio_that_the_overall_rate_hides():
    many, few = rates((9000, 90), (1000, 120))
    assert many.value - many.gap == pytest.approx(0.979)
    assert (few.error_ratio, few.flagged, many.flagged) == (12, True, False)


@pytest.mark.parametrize(
    ("groups", "flagged"),
    [
        ([(1000, 10), (1000, 30)], [False, True]),
        ([(1000, 10), (1000, 29)], [False, False]),
        ([(1000, 300), (1000, 400)], [True, True]),
        ([(1000, 300), (1000, 398)], [False, False]),
        ([(1000, 30), (1000, 30), (150, 0)], [False, False, False]),
        ([(1000, 30), (150, 0)], [False, False]),
        ([(150, 6), (150, 2)], [True, False]),
        ([(1000, 0), (1000, 1)], [False, False]),
    ],
)
def test_flags(groups, flagged):
    assert [rate.flagged for rate in rates(*groups)] == flagged


def test_under_200_samples_is_unreliable():
    assert [rate.unreliable for rate in rates((199, 1), (200, 1))] == [True, False]


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_the_interval_in_one_photograph_is_wilsons(hits):
    wilson = binomtest(hits, 20).proportion_ci(method="wilson")
    assert confidence_interval(np.arange(20) < hits, np.zeros(20)) == pytest.approx(tuple(wilson))


def test_the_interval_covers_the_truth_when_faces_fail_together():
    random, covered = np.random.default_rng(0), 0
    for _ in range(400):
        photographs = np.repeat(np.arange(60), random.integers(1, 30, 60))
        correct = random.random(len(photographs)) < random.beta(2, 0.5, 60)[photographs]
        low, high = confidence_interval(correct, photographs)
        covered += low <= 0.8 <= high
    assert 0.92 <= covered / 400 <= 0.98


def test_groups_by_height_and_by_wider_attribute():
    result = evaluate(PHOTOGRAPHS, DETECTIONS)
    assert summary(result.by_height) == [("10 to 20", 1, 1), ("50 to 100", 3, 1)]
    assert summary(result.groups["blur"]) == [("clear", 2, 0), ("heavy", 2, 2)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "Audit; of faces\n;;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").replace("file\tface", "File Name\tFACE"),
        CLEAN.replace(",", " , ").replace("1 , Old", "1.0 , OLD"),
        ",file,age,face\n0,a.jpg,Old,0\n1,a.jpg,Young,1\n2,a.jpg,,2\n3,b.jpg,Old,1\n4,b.jpg,Old,1",
    ],
)
def test_groups_of_faces_have_recall_only(grouped, text):
    old, young = groups = grouped(text)["age"]
    assert summary(groups) == [("Old", 2, 0), ("Young", 1, 1)]
    assert old.precision is young.precision is None
    assert old.recall.gap == pytest.approx(1 / 3)  # to the labelled faces, not to all


def test_groups_of_photographs_have_precision_too(grouped):
    groups = grouped("file,camera\na.jpg,No. 10\nb.jpg,No. 9\nc.jpg,Wall\n")["camera"]
    assert summary(groups) == [("No. 9", 1, 0), ("No. 10", 3, 2), ("Wall", 0, 0)]
    assert [group.precision.value for group in groups] == [1, 0.5, 0]


def test_a_column_does_not_replace_an_attribute_of_its_name(grouped):
    assert list(grouped(CLEAN.replace("age", "blur"))) == ["blur", "blur (again)"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "z.jpg,0,Old", r"csv:6: 'z.jpg' is not a photograph"),
        ("Title\n" + CLEAN + "b.jpg,2,Old", r"csv:7: face must be .* among the 2 .* got '2'"),
        (CLEAN + "a.jpg,-1,Old", "csv:6: face must be"),
        (CLEAN + "a.jpg,0,Young", "csv:6: age is 'Young', but an earlier row says 'Old'"),
        (CLEAN + "a.jpg,2,Old,very", "csv:6: expected 3 cells, got 4"),
        (CLEAN + 'a.jpg,2,"Old', "csv:6: not CSV"),
        ("file,age\na.jpg,Old\na.jpg,Young", "add a `face` column"),
        ("file,age,Age\na.jpg,1,2", "csv:1: two columns"),
        ("file,face\na.jpg,0", "no group labels"),
        ("a.jpg,0,Old", "expected a row of headings"),
    ],
)
def test_bad_group_files(grouped, text, message):
    with pytest.raises(ValueError, match=message):
        grouped(text)
