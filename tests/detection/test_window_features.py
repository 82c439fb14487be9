"""HOG and dense SIFT, against VLFeat and against their own symmetries."""

import numpy as np
import pytest
import vlfeat
from hypothesis import given
from hypothesis import strategies as st

from dffdm._detection.sliding_window import features
from dffdm._detection.sliding_window.features import Hog, Sift
from dffdm._detection.sliding_window.scanner import gather_windows, to_gray
from dffdm._engine.isa import SUPPORTED
from dffdm._native import hog, sift
from dffdm.training.sliding_window.samples import extract_features

needs_vlfeat = pytest.mark.skipif(not vlfeat.LIBRARY, reason="libvl is not installed")
each_isa = pytest.mark.parametrize("isa", SUPPORTED)


@pytest.fixture(scope="module")
def gray(hopper):
    return np.asarray(to_gray(hopper))


def extract_map(extractor, gray):
    return np.concatenate([band for _, band in extractor.extract(gray)])


def assert_hog_matches(intensities, cell, dalal_triggs, isa):
    expected = vlfeat.compute_hog(intensities, cell, dalal_triggs)
    actual = hog.compute_hog(intensities, cell, dalal_triggs, SUPPORTED[isa])
    np.testing.assert_allclose(actual[..., : expected.shape[2]], expected, atol=1e-4, rtol=0)
    assert not actual[..., expected.shape[2] :].any()


@needs_vlfeat
@each_isa
@pytest.mark.parametrize("dalal_triggs", [False, True])
@pytest.mark.parametrize("cell", [3, 4, 6])
def test_hog_of_photo_matches_vlfeat(gray, cell, dalal_triggs, isa):
    assert_hog_matches(gray / np.float32(255), cell, dalal_triggs, isa)


@needs_vlfeat
@given(st.integers(8, 70), st.integers(8, 70), st.integers(2, 8), st.booleans(), st.sampled_from(list(SUPPORTED)))
def test_hog_of_any_size_matches_vlfeat(height, width, cell, dalal_triggs, isa):
    intensities = np.random.default_rng(height).integers(0, 4, (height, width)).astype(np.float32)  # many ties
    assert_hog_matches(intensities, cell, dalal_triggs, isa)


@needs_vlfeat
@each_isa
@pytest.mark.parametrize("step", [1, 2, 5, 10])
def test_sift_is_close_to_vlfeat(gray, step, isa, monkeypatch):
    """Both approximate the arc tangent, in different ways."""
    monkeypatch.setenv("DFFDM_ISA", isa)
    crop = gray[150:290, 190:341]
    actual = extract_map(Sift(step), crop)
    expected = vlfeat.compute_sift(crop / np.float32(255), 10, step)[10 // step :, 10 // step :]
    np.testing.assert_allclose(actual, expected[: len(actual), : actual.shape[1]], atol=5e-3)


def test_sift_is_independent_of_band_size(gray, monkeypatch):
    expected = extract_map(Sift(4), gray[:120, :90])
    monkeypatch.setattr(features, "SIFT_BAND_SIZE", 40)
    bands = list(Sift(4).extract(gray[:120, :90]))
    assert len(bands) > 3
    for row, band in bands:
        np.testing.assert_array_equal(band, expected[row : row + len(band)])


@pytest.mark.parametrize("extractor", [Hog(3), Hog(4, dalal_triggs=True), Hog(6), Sift()], ids=repr)
def test_training_patch_has_same_features_as_scanned_window(gray, extractor):
    positions = np.array([[20, 31], [45, 40], [33, 52]])
    corners = positions * extractor.stride + extractor.origin - extractor.margin
    size = extractor.window_size + 2 * extractor.margin
    patches = [gray[top : top + size, left : left + size] for top, left in corners]
    expected = gather_windows(extract_map(extractor, gray), positions, extractor.shape)
    np.testing.assert_allclose(extract_features(patches, extractor, mirror=False), expected, atol=1e-3)


@pytest.mark.parametrize("extractor", [Hog(), Sift()], ids=repr)
def test_uniform_image_has_zero_features(extractor):
    assert not extract_map(extractor, np.full((60, 60), 77, np.uint8)).any()


def test_too_small_image_is_rejected():
    with pytest.raises(ValueError, match="3 pixels"):
        hog.compute_hog(np.zeros((2, 50), np.float32), 3, False, 0)
    with pytest.raises(ValueError, match="two bins"):
        sift.compute_histograms(np.zeros((50, 20), np.float32), 10, 1, 0)
