import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dffdm._geometry import boxes
from dffdm._native.suppression import apply_nms, apply_two_stage_nms, apply_weighted_nms


def make_rows(*items):
    return np.array(items, np.float32)


@st.composite
def candidates(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    count = draw(st.integers(0, 60))
    return np.c_[boxes.from_xywh(rng.uniform(5, 60, (count, 4))), rng.random(count)].astype(np.float32)


@given(candidates(), st.floats(0.05, 0.9))
def test_nms_matches_greedy_reference(scored, iou_threshold):
    kept = []
    for row in scored[np.argsort(-scored[:, 4])]:
        if all(boxes.compute_iou(row, other) <= iou_threshold for other in kept):
            kept.append(row)
    assert np.array_equal(scored[apply_nms(scored, iou_threshold)], np.reshape(kept, (-1, 5)))


def test_weighted_nms_weights_boxes_by_score_cubed():
    scored = make_rows([0, 0, 100, 100, 0.8], [9, 0, 109, 100, 0.4])
    assert apply_weighted_nms(scored, 0.3, 0.5, 3) == pytest.approx(
        make_rows([1, 0, 101, 100, (0.8**3 + 0.4**3) ** (1 / 3)])
    )


@pytest.mark.parametrize(("outer", "inner", "kept"), [(0.9, 0.6, 0.9), (0.8, 0.95, 0.8), (0.4, 0.9, 0.9)])
def test_contained_box_is_suppressed_unless_outer_score_is_low(outer, inner, kept):
    scored = make_rows([0, 0, 1000, 1000, outer], [400, 400, 444, 444, inner])
    assert len(apply_nms(scored, 0.3)) == 2
    assert scored[apply_nms(scored, 0.3, containment_threshold=0.8, outer_accept_score=0.7), 4] == pytest.approx([kept])


def test_nms_drops_nan_score():
    assert apply_nms(make_rows([0, 0, 1, 1, np.nan], [5, 5, 6, 6, 0.5]), 0.3).tolist() == [1]


@pytest.mark.parametrize(("larger_score", "expected_width"), [(0.85, 100), (0.5, 60)])
def test_two_stage_prefers_larger_box_within_size_margin(larger_score, expected_width):
    scored = make_rows([0, 0, 60, 100, 0.9], [0, 0, 100, 100, larger_score])
    assert apply_two_stage_nms(scored, 0.3, 0.2, 0.8, 0.1)[:, 2].tolist() == [expected_width]


@given(candidates())
def test_two_stage_returns_sorted_subset(scored):
    kept = apply_two_stage_nms(scored, 0.3, 0.1, 0.8, 0.05)
    assert bool(len(kept)) == bool(len(scored))
    assert (np.diff(kept[:, 4]) <= 0).all()
    assert {*map(tuple, kept)} <= {*map(tuple, scored)}
