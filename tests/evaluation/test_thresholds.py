import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facedet_fast.evaluation import (
    evaluate,
    precision_recall_curve,
    threshold_for_best_f1,
    threshold_for_precision,
    threshold_for_recall,
)
from tests.evaluation.scenes import found, photograph, square


@given(st.lists(st.tuples(st.integers(1, 8), st.booleans()), max_size=20), st.integers(1, 10))
def test_each_threshold_is_the_best_of_all_that_meet_its_aim(ranked, tenths):
    scores, hits = np.array(sorted(ranked, reverse=True), int).reshape(-1, 2).T
    scores, aim, faces = scores / 8, tenths / 10, int(hits.sum()) + 1
    curve = precision_recall_curve(scores, hits, faces)
    choices = [kept for score in set(scores) if (kept := hits[scores >= score]).any()]

    def kept_at(point):
        kept = hits[scores > point.threshold]
        assert (point.hits, point.false_alarms) == (kept.sum(), len(kept) - kept.sum())
        return kept.tolist()

    def check(point, allowed, merit):
        best = max(allowed, key=lambda kept: (merit(kept), -len(kept)), default=None)
        assert point is None if best is None else kept_at(point) == best.tolist()

    check(threshold_for_precision(curve, aim), [k for k in choices if k.mean() >= aim], sum)
    check(threshold_for_recall(curve, aim), [k for k in choices if k.sum() / faces >= aim], any)
    check(threshold_for_best_f1(curve), choices, lambda kept: kept.sum() / (len(kept) + faces))


def test_a_threshold_is_short_enough_to_type():
    curve = precision_recall_curve(np.array([0.71234, 0.68871]), np.array([1, 0]), 1)
    assert threshold_for_best_f1(curve).threshold == 0.7


def test_the_threshold_changes_counts_and_mistakes_but_not_ap():
    faces = photograph([square(0, 40), square(1, 80), square(2, 60)])
    detections = found([square(7), square(0, 40), square(1, 80), square(8)], [0.9, 0.8, 0.5, 0.2])
    result = evaluate([faces], [detections], threshold=0.5)
    assert (result.hits, result.misses, result.false_alarms) == (1, 2, 1)
    assert result.ap.all_point == evaluate([faces], [detections]).ap.all_point
    misses = [(miss.box, miss.score) for miss in result.worst_misses]
    assert misses == [(square(1, 80), 0.5), (square(2, 60), None)]
    assert [(alarm.box, alarm.iou) for alarm in result.worst_false_alarms] == [(square(7), 0)]
    assert result.curve["precision"] == pytest.approx([0, 1 / 2, 2 / 3, 1 / 2])
