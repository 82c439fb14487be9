import io

import numpy as np
import pytest
from camera_buffers import LAYOUTS, buffer_to_rgb, rgb_to_buffer
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.transform import estimate_transform, warp

import dffdm
from dffdm._engine import isa
from dffdm._geometry import face_points

TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)


def make_face(landmarks, pixels):
    fields = {"unclipped_boxes": np.zeros((1, 4)), "scores": np.ones(1), "landmarks": np.float32([landmarks])}
    return dffdm.Faces(fields, pixels.shape[1], pixels.shape[0])[0]


def transform_template(center, zoom, angle=0):
    return face_points.as_pairs(center + (face_points.as_complex(TEMPLATE) - 56 - 56j) * zoom * np.exp(1j * angle))


def compute_mean_error(a, b):
    return np.abs(a.astype(float) - b).mean()


@given(x=st.floats(-60, 360), y=st.floats(-60, 300), zoom=st.floats(0.05, 1.3), angle=st.floats(-4, 4))
def test_align_matches_skimage_similarity_warp(x, y, zoom, angle):
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (240, 300, 3), np.uint8)
    face = make_face(transform_template(complex(x, y), zoom, angle) + rng.normal(0, 2 * zoom, (5, 2)), pixels)
    fit = estimate_transform("similarity", face.landmarks.astype(float) - 0.5, TEMPLATE - 0.5)
    expected = warp(pixels, fit.inverse, output_shape=(112, 112), order=1, preserve_range=True, clip=False)
    assert np.abs(face.align(pixels) - expected).max() < 3


@given(zoom=st.floats(1.5, 9), angle=st.floats(-4, 4), size=st.sampled_from([112, (96, 112), (51, 40), (30, 151)]))
def test_downsampling_align_samples_expected_positions(zoom, angle, size):
    ramp = np.uint8(np.arange(2048) // 8)
    pixels = np.stack(np.broadcast_arrays(ramp, ramp[:, None], ramp), -1)
    aligned = make_face(transform_template(1000 + 1050j, zoom, angle), pixels).align(pixels, size)
    height, width, _ = aligned.shape
    y, x = np.mgrid[:height, :width] + 0.5
    positions = 1000 + 1050j + (x - width / 2 + 1j * (y - height / 2)) * zoom * np.exp(1j * angle) * 112 / height
    assert np.abs(aligned[..., :2] - (face_points.as_pairs(positions) / 8 - 0.5)).max() < 2


@pytest.mark.parametrize("period", [2, 3, 4, 5, 7])
@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2)])
def test_large_face_does_not_alias(period, axes):
    wave = np.uint8(127.5 + 127 * np.cos(np.arange(3000) * 2 * np.pi / period))
    stripes = np.broadcast_to(wave[:, None, None], (3000, 3000, 3)).transpose(axes)
    assert make_face(transform_template(1500 + 1500j, 17.3, 0.3), stripes).align(stripes).std() < 9


@pytest.mark.parametrize("name", isa.SUPPORTED)
def test_every_instruction_set_gives_the_same_at_any_width(astronaut, monkeypatch, name):
    face, sizes = make_face(transform_template(200 + 40j, 0.1, 2), astronaut), [(width, 9) for width in range(1, 19)]
    expected = np.hstack([face.align(astronaut, size) for size in sizes])
    monkeypatch.setenv("DFFDM_ISA", name)
    assert np.array_equal(np.hstack([face.align(astronaut, size) for size in sizes]), expected)


def test_96x112_is_center_crop_of_112x112(astronaut):
    face = dffdm.detect(astronaut)[0]
    assert compute_mean_error(face.align(astronaut, size=(96, 112)), face.align(astronaut)[:, 8:104]) < 0.1


def test_aligned_face_has_its_landmarks_on_the_template(hopper):
    aligned = dffdm.detect(hopper)[0].align(hopper, 224)
    assert np.abs(dffdm.detect(aligned)[0].landmarks / 2 - TEMPLATE).max() < 6


@pytest.mark.parametrize("degrees", [-30, 90, 180, 250])
@pytest.mark.parametrize("details", [False, True])
def test_rotated_face_is_aligned_upright(hopper, degrees, details):
    rotated = Image.fromarray(hopper).rotate(degrees, Image.Resampling.BICUBIC, expand=True)
    upright, actual = (dffdm.detect(each, rotations=True, details=details)[0].align(each) for each in (hopper, rotated))
    assert compute_mean_error(actual, upright) < (0.15 if details else 0.4) * compute_mean_error(actual, upright[::-1])


def test_align_is_independent_of_input_type(astronaut, tmp_path):
    face, image = dffdm.detect(astronaut)[0], Image.fromarray(astronaut)
    expected, exif = face.align(astronaut), Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path := tmp_path / "rotated.png", exif=exif)
    for form in image, path, path.read_bytes(), io.BytesIO(path.read_bytes()), astronaut / 255:
        assert np.array_equal(face.align(form), expected)
    bgra = astronaut[..., [2, 1, 0, 0]]
    assert np.array_equal(face.align(bgra, color="bgr"), expected[..., ::-1])
    assert np.array_equal(face.align(bgra), expected[..., ::-1])
    assert compute_mean_error(face.align(image.resize((1024, 1024))), expected) < 3


@pytest.mark.parametrize("zoom", [0.7, 3])
@pytest.mark.parametrize("color", LAYOUTS)
def test_align_truncated_face_in_camera_buffer(astronaut, color, zoom):
    buffer, face = rgb_to_buffer(astronaut, color), make_face(transform_template(21 + 490j, zoom, 0.5), astronaut)
    aligned = face.align(buffer, color=color)
    assert compute_mean_error(aligned, face.align(buffer_to_rgb(buffer, color))) < 1 and not aligned[-1, 0].any()


def test_model_without_landmarks_needs_details(hopper):
    with pytest.raises(dffdm.ModelError, match="details=True"):
        dffdm.Detector("ssd").detect(hopper)[0].align(hopper)
    ssd, front = (dffdm.Detector(model, details=True).detect(hopper)[0].align(hopper) for model in ("ssd", "front"))
    assert compute_mean_error(ssd, front) < 8


@pytest.mark.parametrize("size", [0, -1, (96, 0), 10**6, 112.0, (1, 2, 3), "112", None])
def test_invalid_size_raises(astronaut, size):
    with pytest.raises((TypeError, ValueError), match=r"side must be|size is"):
        make_face(TEMPLATE, astronaut).align(astronaut, size)


@pytest.mark.parametrize("landmarks", [np.ones((5, 2)), TEMPLATE * np.nan, TEMPLATE * 1e20])
def test_degenerate_landmarks_raise(astronaut, landmarks):
    with pytest.raises(ValueError, match="cannot"):
        make_face(landmarks, astronaut).align(astronaut)
