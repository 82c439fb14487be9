"""`hide_faces_in_video`, and the interpolation of masks over frames on which a face is missed."""

import gc
import weakref

import av
import numpy as np
import pytest
from clips import read_frames, to_gray, write_clip
from PIL import Image

import dffdm
from dffdm._anonymization.selection import Detections
from dffdm._image.video_frames import frame_to_rgb, get_frame_transform
from dffdm._tracking.mask_interpolation import MaskInterpolator
from dffdm._tracking.rotation_gate import RotationGate

BOX = np.array([100.0, 100, 140, 150])
NO_BOXES = np.empty((0, 4))
NO_DETECTIONS = Detections(NO_BOXES, NO_BOXES, NO_BOXES)


@pytest.fixture(scope="module")
def portrait(astronaut):
    """60x60 pixels. The face is about 30 wide, at the center."""
    return np.asarray(Image.fromarray(astronaut[30:210, 134:314]).resize((60, 60)))


def compose_scene(portrait, left, top=20):
    scene = np.full((160, 320, 3), 110, np.uint8)
    scene[top : top + 60, left : left + 60] = portrait
    return scene


def measure_retained_detail(before, after, left, top=20):
    """From 1 for an untouched face to about 0."""
    old, new = (np.diff(image[top + 18 : top + 44, left + 18 : left + 42], 2).ravel() for image in (before, after))
    return old @ new / (old @ old)


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_small_face_is_masked_in_display_orientation(tmp_path, portrait, degrees, mirrored):
    image = compose_scene(portrait, 30)
    stored = np.rot90(image[:, ::-1] if mirrored else image, -degrees // 90)
    clip = write_clip(tmp_path / "in.mov", stored, [0, 40, 80], rotation=(degrees, mirrored))
    dffdm.hide_faces_in_video(clip, tmp_path / "out.mp4")
    for before, after in zip(read_frames(clip), read_frames(tmp_path / "out.mp4"), strict=True):
        assert after.rotation == before.rotation
        displayed = np.rot90(to_gray(after), degrees // 90)[:, :: -1 if mirrored else 1]
        assert measure_retained_detail(image.mean(2), displayed, 30) < 0.1
        assert np.abs(displayed - image.mean(2))[:, 120:].max() < 4


@pytest.mark.parametrize(("width", "sample_aspect_ratio"), [(319, 1), (320, 2)])
def test_odd_sizes_and_non_square_pixels(tmp_path, portrait, width, sample_aspect_ratio):
    image = compose_scene(portrait, 200)[:, :width]
    clip = write_clip(
        tmp_path / "in.mp4", image[:, ::sample_aspect_ratio], [0], sample_aspect_ratio=sample_aspect_ratio
    )
    dffdm.hide_faces_in_video(clip, tmp_path / "out.mp4")
    before, after = (
        to_gray(read_frames(path)[0]).repeat(sample_aspect_ratio, 1) for path in (clip, tmp_path / "out.mp4")
    )
    assert measure_retained_detail(before, after, 200) < 0.1


@pytest.mark.parametrize(("pixel_format", "colorspace"), [("gray", 0), ("bgra", 0), ("yuv422p10le", 9), ("yuv420p", 6)])
def test_unmasked_area_keeps_colors(tmp_path, portrait, pixel_format, colorspace):
    image = compose_scene(portrait, 30)
    image[:, 200:] = 200, 40, 60
    with av.open(tmp_path / "in.mkv", "w") as file:
        stream = file.add_stream("ffv1", 25)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt, encoder.colorspace = 320, 160, pixel_format, colorspace
        file.mux(stream.encode(av.VideoFrame.from_ndarray(image)) + stream.encode(None))
    dffdm.hide_faces_in_video(tmp_path / "in.mkv", tmp_path / "out.webm")
    before, after = (read_frames(tmp_path / name)[0] for name in ("in.mkv", "out.webm"))
    assert measure_retained_detail(to_gray(before), to_gray(after), 30) < 0.1
    np.testing.assert_allclose(
        *(frame_to_rgb(item, get_frame_transform(item))[:, 220:] / 1 for item in (before, after)), atol=5
    )


def test_moving_face_is_masked_before_between_and_after_detections(tmp_path, portrait, monkeypatch):
    positions = range(0, 260, 4)
    images = [compose_scene(portrait, left) for left in positions]
    frame_indices = iter(range(len(positions)))

    def detect(self, pixels, detect=dffdm.Hider._detect, **options):
        is_detected = next(frame_indices) in (*range(10, 26), *range(39, 55))
        return detect(self, pixels, **options) if is_detected else NO_DETECTIONS

    monkeypatch.setattr(dffdm.Hider, "_detect", detect)
    clip = write_clip(tmp_path / "in.mp4", images, range(0, 2600, 40))
    dffdm.hide_faces_in_video(clip, tmp_path / "out.mp4", threads=1)
    for left, before, after in zip(positions, images, read_frames(tmp_path / "out.mp4"), strict=True):
        assert measure_retained_detail(before.mean(2), to_gray(after), left) < 0.1, left


@pytest.mark.parametrize(("first", "count", "step"), [(0, 3, 40), (4, 8, 40), (4, 1, 40), (5, 2, 8), (1, 1, 500)])
def test_upside_down_face_is_masked_in_short_shot(tmp_path, portrait, first, count, step):
    image = compose_scene(portrait, 30)
    images = [np.full_like(image, 110)] * first + [image[::-1, ::-1]] * count + [np.full_like(image, 110)] * 2
    clip = write_clip(tmp_path / "in.mp4", images, range(0, step * len(images), step))
    dffdm.hide_faces_in_video(clip, tmp_path / "out.mp4")
    for frame in read_frames(tmp_path / "out.mp4")[first : first + count]:
        assert measure_retained_detail(image.mean(2), to_gray(frame)[::-1, ::-1], 30) < 0.1


@pytest.mark.parametrize(("step", "interval"), [(0.01, 3), (0.04, 3), (0.08, 2), (0.5, 1), (0, 1), (-0.04, 1)])
def test_rotation_gate_skips_only_frames_that_interpolation_covers(portrait, step, interval):
    gate = RotationGate()
    assert [index for index in range(12) if gate.is_due(portrait, index * step)] == [*range(0, 12, interval)]


def test_frames_are_released_without_garbage_collector(tmp_path, monkeypatch):
    references, alive = [], []

    def detect(self, pixels, **options):
        references.append(weakref.ref(pixels.luma))
        alive.append(sum(frame() is not None for frame in references))
        return NO_DETECTIONS

    monkeypatch.setattr(dffdm.Hider, "_detect", detect)
    clip = write_clip(tmp_path / "in.mp4", np.zeros((32, 32, 3), np.uint8), range(0, 12000, 40))
    gc.disable()
    try:
        with pytest.warns(UserWarning, match="No face was masked"):
            dffdm.hide_faces_in_video(clip, tmp_path / "out.mp4", threads=2)
    finally:
        gc.enable()
    assert len(alive) == 300 and max(alive) < 8


def test_errors_are_reported_and_keep_decoded_frames(tmp_path, portrait):
    clip = write_clip(tmp_path / "in.mp4", compose_scene(portrait, 30), range(0, 1600, 40), audio="aac")
    with pytest.raises(ValueError, match="also an input"):
        dffdm.hide_faces_in_video(clip, clip, overwrite=True)
    with pytest.warns(UserWarning, match="lacks audio"):
        dffdm.hide_faces_in_video(clip, tmp_path / "out.webm")
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size * 2 // 3])
    with pytest.raises(dffdm.ImageError, match="truncated"):
        dffdm.hide_faces_in_video(clip, tmp_path / "out.mp4")
    assert 1 < len(read_frames(tmp_path / "out.mp4")) < 40


def interpolate_boxes(detections, step=0.04, weak_indices=()):
    """The boxes of each frame, each requested as early as allowed, and the maximum queue length."""
    interpolator, queue, boxes, max_queue_length = MaskInterpolator(640, 480), [], [], 0
    for index, item in enumerate(detections):
        detected = np.reshape(item, (-1, 4))
        strong, weak = (NO_BOXES, detected) if index in weak_indices else (detected, NO_BOXES)
        queue.append(interpolator.add(strong, weak, index * step))
        max_queue_length = max(max_queue_length, len(queue))
        while interpolator.is_ready(queue[0]):
            boxes.append(interpolator.estimate_boxes(queue.pop(0)))
    return boxes + [interpolator.estimate_boxes(time) for time in queue], max_queue_length


def contains_box(boxes, box):
    return ((boxes[:, :2] <= box[:2] + 1e-6) & (boxes[:, 2:] >= box[2:] - 1e-6)).all(1).any()


def test_extrapolation_length_depends_on_detection_count():
    boxes, _ = interpolate_boxes([NO_BOXES] * 40 + [BOX] * 20 + [NO_BOXES] * 60 + [BOX] + [NO_BOXES] * 20)
    assert [index for index, item in enumerate(boxes) if contains_box(item, BOX)] == [*range(29, 72), *range(118, 123)]


def test_long_gap_is_interpolated_unless_detections_are_rare():
    boxes, _ = interpolate_boxes([BOX] * 25 + [NO_BOXES] * 35 + [BOX] * 5)
    assert all(contains_box(item, BOX) for item in boxes)
    assert not len(interpolate_boxes([BOX] + [NO_BOXES] * 20 + [BOX])[0][10])


def test_extrapolation_covers_stopping_and_moving_face():
    path = [BOX + np.array([6, 0, 6, 0]) * index for index in range(32)]
    boxes, _ = interpolate_boxes(path[:20] + [NO_BOXES] * 12)
    assert all(
        contains_box(boxes[index], path[index]) and contains_box(boxes[index], path[19]) for index in range(20, 32)
    )


def test_every_detection_is_covered():
    random = np.random.default_rng(0)
    corners = [random.uniform(0, 100, (random.integers(8), 2)) for _ in range(300)]
    detections = [np.hstack([item, item + random.uniform(0, 80, item.shape)]) for item in corners]
    assert all(
        contains_box(boxes, box)
        for boxes, item in zip(interpolate_boxes(detections)[0], detections, strict=True)
        for box in item
    )


@pytest.mark.parametrize("step", [0, -1, 0.001, 5])
def test_queue_is_bounded_for_any_timestamps(step):
    boxes, max_queue_length = interpolate_boxes([NO_BOXES] * 100 + [BOX] * 100, step)
    assert contains_box(boxes[98], BOX) and max_queue_length <= 62


def test_weak_detections_continue_track_in_both_directions():
    path = [BOX + np.array([5, 0, 5, 0]) * index for index in range(80)]
    boxes, _ = interpolate_boxes(path, weak_indices={*range(80)} - {20})
    assert all(contains_box(masks, box) for masks, box in zip(boxes, path, strict=True))


def test_weak_detections_alone_mask_nothing():
    boxes, _ = interpolate_boxes([BOX + 300] * 5 + [BOX] * 60, weak_indices=range(5, 65))
    assert contains_box(boxes[0], BOX + 300) and not any(contains_box(masks, BOX) for masks in boxes)
