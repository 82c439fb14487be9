"""The native resizing of YUV, compared with its reference."""

import numpy as np
import pytest
import yuv_reference
from hypothesis import given
from hypothesis import strategies as st

from dffdm._engine import isa
from dffdm._image import resampling
from dffdm._image.buffers import LAYOUTS
from dffdm._image.resampling import Region
from dffdm._image.yuv import MATRICES, Orientation, YuvImage, get_matrix, rotate_90
from dffdm.pictures import from_buffer

lengths, fractions = st.integers(1, 70), st.floats(0, 0.45)
matrices = st.builds(get_matrix, st.sampled_from(list(MATRICES)), st.booleans())
orientations = st.builds(Orientation, st.booleans(), st.booleans(), st.booleans())


def make_noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@st.composite
def yuv_images(draw):
    """Of each packing and sampling, odd sizes included."""
    height, width, matrix = draw(lengths), draw(st.integers(1, 300)), draw(matrices)
    if color := draw(st.sampled_from([*LAYOUTS, None, None, None])):
        shape = (height, 2 * width, 2) if color in ("yuyv", "uyvy") else (3 * height, 2 * width)
        return from_buffer(make_noise(*shape), color)._replace(matrix=matrix)
    step_y, step_x = draw(st.integers(1, 2)), draw(st.integers(1, 2))
    chroma = make_noise(-(-height // step_y), -(-width // step_x), 2).transpose(2, 0, 1)
    u, v = chroma.copy() if draw(st.booleans()) else chroma
    return YuvImage(make_noise(height, width)[::-1], u, v, matrix, width, height)


def orient(planes, orientation, stretch=1):
    size = round(planes.width * stretch), planes.height
    width, height = size[::-1] if orientation.transposed else size
    return planes._replace(width=width, height=height, orientation=orientation)


@pytest.fixture(params=isa.SUPPORTED, scope="module")
def each_isa(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DFFDM_ISA", request.param)
        yield


@given(yuv_images(), orientations)
def test_same_size_is_an_exact_conversion(each_isa, planes, orientation):
    expected = orientation.apply(yuv_reference.to_rgb(yuv_reference.upsample_chroma(planes), planes.matrix))
    assert np.array_equal(orient(planes, orientation), expected)


@given(
    yuv_images(),
    orientations,
    st.sampled_from([1, 1.5]),
    st.tuples(lengths, lengths),
    st.tuples(*[fractions] * 4),
    st.booleans(),
)
def test_resizing_follows_the_reference(each_isa, planes, orientation, stretch, size, margins, bounded):
    if bounded and len(planes.u) < len(planes.luma):  # so that it does not matter which rows of chroma are read
        planes.u[:], planes.v[:] = planes.u[0], planes.v[0]
    planes = orient(planes, orientation, stretch)
    region = Region(*abs(np.subtract((0, 0, 1, 1), margins)) * ((planes.width, planes.height) * 2))
    native, reference = (module.resize(planes, *size, region, bounded) for module in (resampling, yuv_reference))
    assert np.abs(native.astype(int) - reference).max() <= 3  # a mean of four rows of chroma may be rounded otherwise


@pytest.mark.parametrize("height", [24, 41, 100, 239])
def test_bounded_resize_keeps_chroma_position(each_isa, height):
    buffer = np.full((360, 64), 128, np.uint8)
    buffer[240:] = np.arange(68, 188)[:, None]
    planes, region = from_buffer(buffer, "nv12"), Region(0, 0, 64, 240)
    native, reference = (module.resize(planes, 9, height, region, True) for module in (resampling, yuv_reference))
    errors = native.astype(int) - reference
    assert np.abs(errors).max() <= 3
    assert np.abs(errors.mean((0, 1))).max() < 1.2  # a row too far would give 2


@given(yuv_images(), orientations, st.integers(-40, 40), st.integers(-40, 40))
def test_out_of_bounds_region_matches_rgb(planes, orientation, left, top):
    planes = orient(planes, orientation)
    for plane, level in zip(planes, (90, 100, 170), strict=False):
        plane[:] = level
    region = np.add((left, top, left + 44, top + 36), 0.25).tolist()
    assert np.array_equal(*(resampling.resize(pixels, 22, 18, region) for pixels in (planes, np.asarray(planes))))


@given(yuv_images(), orientations, st.integers(0, 3))
def test_rotate_90_matches_numpy(planes, orientation, quarters):
    planes = orient(planes, orientation)
    assert np.array_equal(rotate_90(planes, quarters), np.rot90(np.asarray(planes), quarters))


@pytest.mark.parametrize(
    "change",
    [
        {"u": make_noise(3, 4), "v": make_noise(3, 4)},
        {"v": make_noise(4, 8)},
        {"luma": make_noise(8, 24)[:, ::3]},
        {"u": make_noise(4, 8)[:, ::2], "v": make_noise(4, 8)[:, ::2]},
        {"luma": make_noise(64)},
        {"luma": np.zeros((8, 8), np.uint16)},
    ],
)
def test_invalid_planes_are_rejected(change):
    with pytest.raises((ValueError, TypeError), match="must"):
        resampling.resize(from_buffer(make_noise(12, 8), "i420")._replace(**change), 4, 4)
