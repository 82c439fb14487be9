"""The scanner's native routines and the hard-negative trainer."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from dffdm._engine.isa import SUPPORTED
from dffdm._native import windows
from dffdm.training.sliding_window import svm

each_isa = pytest.mark.parametrize("isa", SUPPORTED.values(), ids=SUPPORTED)


def create_noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def compute_correlation(features, weights):
    return np.einsum("yxchw,hwc->yx", sliding_window_view(features, weights.shape[:2], (0, 1)), weights)


@each_isa
@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 52), st.integers(0, 52), st.sampled_from([16, 48]))
def test_correlate_matches_numpy(isa, height, width, extra_rows, extra_columns, channels):
    features, weights = (
        create_noise(height + extra_rows, width + extra_columns, channels),
        create_noise(height, width, channels, seed=1),
    )
    np.testing.assert_allclose(
        windows.correlate(features, weights, isa), compute_correlation(features, weights), atol=1e-3
    )


@each_isa
def test_find_best_windows_returns_argmax_or_negative_infinity(isa):
    features, sizes = create_noise(12, 20, 32), np.array([(3, 4), (13, 2), (12, 20), (5, 5)], np.int32)
    templates = [create_noise(*size, 32, seed=1) for size in sizes]
    features[-5:, -5:] = templates[3]  # in the last row and column
    actual = windows.find_best_windows(features, np.concatenate([w.reshape(-1, 32) for w in templates]), sizes, isa)
    assert actual[1, 4] == -np.inf
    assert actual[3, :4].tolist() == [15, 7, 20, 12]
    for index in 0, 2, 3:
        scores = compute_correlation(features, templates[index])
        top, left = np.unravel_index(scores.argmax(), scores.shape)
        expected = left, top, left + sizes[index, 1], top + sizes[index, 0], scores.max()
        np.testing.assert_allclose(actual[index], expected, rtol=1e-4)


def test_mismatched_shapes_are_rejected():
    assert windows.correlate(create_noise(2, 9, 16), create_noise(3, 3, 16), 0).shape == (0, 7)
    with pytest.raises(ValueError, match="channels"):
        windows.correlate(create_noise(9, 9, 16), create_noise(3, 3, 32), 0)
    with pytest.raises(ValueError, match="match sizes"):
        windows.find_best_windows(create_noise(9, 9, 16), create_noise(8, 16), np.array([(3, 3)], np.int32), 0)


@each_isa
@given(st.integers(1, 150), st.integers(0, 11), st.sampled_from([0.001, 0.05, 30]))
def test_rbf_kernel_sum_matches_sklearn(isa, vector_count, count, gamma):
    vectors, coefficients, samples = (
        create_noise(vector_count, 20),
        create_noise(vector_count),
        create_noise(count, 20, seed=1),
    )
    expected = rbf_kernel(samples, vectors, gamma) @ coefficients if count else []
    np.testing.assert_allclose(windows.RbfKernelSum(vectors, coefficients, gamma)(samples, isa), expected, atol=1e-4)


def test_working_set_training_matches_exact_svm(monkeypatch):
    monkeypatch.setattr(svm, "MAX_PRIMAL_FEATURES", 0)
    positives, negatives, hard_negatives = (
        create_noise(400, 10) + 1,
        create_noise(900, 10) - 0.5,
        create_noise(700, 10) - 0.2,
    )
    first, last = svm.train_with_mining(
        positives, negatives, partial(svm.fit_linear, c=0.1), lambda *_: hard_negatives, 1, 60
    )
    samples, labels = np.concatenate([positives, negatives, hard_negatives]), np.repeat([1, -1], [400, 1600])
    exact = SVC(C=0.1, kernel="linear").fit(samples, labels)
    assert np.abs(last(samples) - exact.decision_function(samples)).mean() < 0.1
    assert np.sum(last(hard_negatives) > 0) < np.sum(first(hard_negatives) > 0)


def test_feature_scales_are_folded_into_weights():
    samples, labels = np.concatenate([create_noise(50, 4) + 1, create_noise(60, 4) - 1]), np.repeat([1, -1], [50, 60])
    scales = np.array([1, 1000, 0.01, 5], np.float32)
    scaled = svm.fit_linear(samples * scales + 7, labels, 1, scales)
    np.testing.assert_allclose(scaled(samples * scales + 7), svm.fit_linear(samples, labels, 1)(samples), atol=0.05)
