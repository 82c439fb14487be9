import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dffdm._engine import isa
from dffdm._image import resampling

sides, long_sides = st.integers(1, 70), st.integers(1, 400)
edges = st.tuples(*[st.floats(-0.4, 0.4)] * 4)  # offsets of a region's edges, as fractions of the image size


def compute_area_weights(source, low, high, length):
    step = (high - low) / length
    centers, half = low + (np.arange(length)[:, None] + 0.5) * step, max(step, 1) / 2
    cells = np.arange(source)
    overlap = (np.minimum(centers + half, cells + 1) - np.maximum(centers - half, cells)).clip(0)
    return overlap / overlap.sum(1, keepdims=True)


def make_noise(height, width, channels=3):
    return np.random.default_rng(0).integers(0, 256, (height, width, channels), np.uint8)


@pytest.mark.parametrize("name", isa.SUPPORTED)
@given(source=st.tuples(sides, sides), size=st.tuples(sides, sides))
def test_each_pixel_averages_its_area(name, source, size):
    pixels = make_noise(*source)
    weights_y, weights_x = (compute_area_weights(s, 0, s, n) for s, n in zip(source, size, strict=True))
    exact = np.einsum("yi,ijc,xj->yxc", weights_y, pixels, weights_x, optimize=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DFFDM_ISA", name)
        error = np.abs(resampling.resize(pixels, size[1], size[0]) - exact)
    assert error.max() < (4 if max(np.divide(source, size)) < 8 else 16)


def test_same_size_is_a_copy():
    assert np.array_equal(resampling.resize(make_noise(33, 47), 47, 33), make_noise(33, 47))


VIEWS = {
    "mirror": lambda a: a[:, ::-1, :3],
    "flipped": lambda a: a[::-1, :, :3],
    "bgr": lambda a: a[..., :3].copy()[..., ::-1],
    "mirrored bgr": lambda a: a[..., :3].copy()[:, ::-1, ::-1],
    "bgra": lambda a: a[..., 2::-1],
    "gray": lambda a: np.broadcast_to(a[..., :1].copy(), (*a.shape[:2], 3)),
    "flat": lambda a: np.broadcast_to(a[:1, :1, :3], (*a.shape[:2], 3)),
    "fortran": lambda a: np.asfortranarray(a[..., :3]),
    "rotated": lambda a: np.rot90(a[..., :3]),
    "rotated back": lambda a: np.rot90(a[..., 1:], -1),
    "rotated rgb": lambda a: np.rot90(a[..., :3].copy()),
    "transposed bgr": lambda a: a[..., :3].copy().swapaxes(0, 1)[..., ::-1],
    "planar": lambda a: np.moveaxis(np.moveaxis(a[..., :3], 2, 0).copy(), 0, 2),
    "every other": lambda a: a[::2, ::2, :3],
}


@pytest.mark.parametrize("view", VIEWS)
@given(source=st.tuples(long_sides, long_sides), size=st.tuples(sides, sides), edges=edges, bounded=st.booleans())
def test_strided_view_matches_contiguous_copy(view, source, size, edges, bounded):
    pixels = VIEWS[view](make_noise(*source, 4))
    copy = np.ascontiguousarray(pixels)
    region = tuple((np.add((0, 0, 1, 1), edges) * (pixels.shape[1::-1] * 2)).tolist())
    assert np.array_equal(*(resampling.resize(p, *size, region, bounded) for p in (pixels, copy)))


@pytest.mark.parametrize("size", [(480, 640), (720, 1280), (1080, 1920), (2160, 3840)])
@pytest.mark.parametrize("pattern", [(0, 1), (1, 0), (1, 1)], ids=["columns", "rows", "checks"])
def test_finest_stripes_do_not_alias(size, pattern):
    y, x = np.ogrid[: size[0], : size[1]]
    stripes = ((pattern[0] * y + pattern[1] * x) % 2 * 255).astype(np.uint8)
    small = resampling.resize(np.broadcast_to(stripes[..., None], (*size, 3)), 192, 104, bounded=True)
    assert np.abs(small - 127.5).max() < 40


@given(left=st.integers(-30, 30), top=st.integers(-30, 20), bounded=st.booleans())
def test_out_of_bounds_region_is_filled_with_mean_color(left, top, bounded):
    pixels = make_noise(40, 50) // (1, 2, 4) + (0, 100, 30)
    inside = pixels[max(top, 0) : top + 36, max(left, 0) : left + 44]
    expected = np.broadcast_to(np.floor(inside[::4, ::4].mean((0, 1)) + 0.5), (36, 44, 3)).copy()
    expected[max(-top, 0) :, max(-left, 0) :][: len(inside), : inside.shape[1]] = inside
    assert np.array_equal(
        resampling.resize(np.uint8(pixels), 44, 36, (left, top, left + 44, top + 36), bounded), expected
    )


@given(left=st.floats(-90, 90), top=st.floats(-90, 90), side=st.floats(0.01, 500), bounded=st.booleans())
def test_region_is_black_only_if_none_of_its_pixels_lies_in_the_image(left, top, side, bounded):
    small = resampling.resize(np.full((40, 50, 3), 77, np.uint8), 13, 9, (left, top, left + side, top + side), bounded)
    xs, ys = (start + (np.arange(count) + 0.5) * side / count for start, count in ((left, 13), (top, 9)))
    depth = min(np.minimum(xs, 50 - xs).max(), np.minimum(ys, 40 - ys).max())
    assert abs(depth) < 1e-6 or (small == (77 if depth > 0 else 0)).all()


def test_standardization_samples_every_fourth_pixel():
    mean, gain = resampling.compute_standardization(make_noise(50, 70))
    sample = make_noise(50, 70)[::4, ::4].astype(float)
    assert mean == pytest.approx(sample.mean((0, 1)))
    assert gain == pytest.approx(1 / ((sample - mean).std() + 3))


def test_standardization_gain_is_bounded():
    pixels = np.zeros((400, 400, 3), np.uint8)
    pixels[:8, :8] = 240
    assert resampling.compute_standardization(pixels)[1] == pytest.approx(1 / (240 / 8 + 3))
