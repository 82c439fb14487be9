"""The default model on the kinds of image that other detectors are reported to fail on."""

import numpy as np
import pytest
import synthetic_scenes
from PIL import Image, ImageDraw
from skimage import data

import dffdm
from dffdm import modelfile
from dffdm._geometry import boxes

FACES = {"astronaut": np.array([178.0, 62, 270, 178]), "hopper": np.array([172.0, 108, 352, 330])}


@pytest.fixture(scope="module")
def detector():
    return dffdm.Detector()


@pytest.fixture(params=FACES)
def portrait(request):
    return request.getfixturevalue(request.param), FACES[request.param]


def make_frame(portrait, size, height, center=(0.5, 0.5), roll=0):
    """A frame in which the face is `height` pixels tall, and the face's whole box before the roll."""
    pixels, box = portrait
    scale = height / (box[3] - box[1])
    scaled = Image.fromarray(pixels).resize((round(pixels.shape[1] * scale), round(pixels.shape[0] * scale)))
    at = np.multiply(size, center)
    shift = np.round(at - (box[:2] + box[2:]) / 2 * scale).astype(int)
    frame = Image.new("RGB", size, (120, 115, 110))
    frame.paste(scaled, tuple(shift.tolist()))
    frame = frame.rotate(roll, Image.Resampling.BILINEAR, center=tuple(at), fillcolor=(120, 115, 110))
    return np.array(frame), box * scale + np.tile(shift, 2)


def assert_detects(faces, box, score=0.0):
    assert len(faces) == 1
    assert boxes.compute_iou(faces.boxes[0], boxes.clip_boxes(box, faces.width, faces.height)) > 0.5
    assert faces.scores[0] > score


@pytest.mark.parametrize("fraction", [0.5, 0.8, 1.0, 1.3])
@pytest.mark.parametrize("size", [(720, 720), (1280, 720), (720, 1280)])
def test_detects_face_that_fills_frame(detector, portrait, size, fraction):
    frame, box = make_frame(portrait, size, fraction * 720)
    assert_detects(detector.detect(frame), box, 0.7)
    assert_detects(dffdm.detect(frame), box, 0.7)


def test_detects_selfie_at_every_resolution(detector, portrait):
    detected = []
    for width in (160, 640, 1920, 4000):
        frame, box = make_frame(portrait, (width, width * 3 // 4), width * 0.3)
        assert_detects(faces := detector.detect(frame), box)
        detected.append(faces.boxes[0] / width)
    assert boxes.compute_iou(np.array(detected), detected[1]).min() > 0.88


@pytest.mark.parametrize("size", [(640, 480), (1280, 720), (1080, 1920)])
def test_default_min_face_is_a_tenth_of_the_short_side(detector, portrait, size):
    frame, box = make_frame(portrait, size, 0.11 * min(size), (0.37, 0.45))
    assert_detects(detector.detect(frame), box)


def test_min_face_sets_smallest_detected_size(portrait):
    frame, box = make_frame(portrait, (1920, 1080), 60, (0.7, 0.4))
    assert_detects(dffdm.detect(frame), box)
    assert_detects(dffdm.Detector(min_face=0.05).detect(frame), box)
    assert not dffdm.Detector(min_face=0.2).detect(frame)


def test_detects_large_and_small_faces_in_one_photo(hopper):
    heights = {(0.2, 0.5): 600, (0.6, 0.3): 150, (0.85, 0.7): 45}
    photo, expected = np.full((1200, 2000, 3), 120, np.uint8), []
    for center, height in heights.items():
        frame, box = make_frame((hopper, FACES["hopper"]), (2000, 1200), height, center)
        left, top, right, bottom = (box + np.array([-1, -1, 1, 1]) * height * 0.3).clip(0).astype(int)
        photo[top:bottom, left:right] = frame[top:bottom, left:right]
        expected.append(box)
    faces = dffdm.detect(photo)
    assert len(faces) == 3
    assert (boxes.compute_iou(faces.boxes[:, None], np.array(expected)).max(0) > 0.5).all()
    assert (np.diff(faces.scores) <= 0).all()
    assert boxes.compute_iou(faces.largest.box, expected[0]) > 0.5
    assert np.array_equal(dffdm.detect(photo, max_faces=2).boxes, faces.boxes[:2])


def paste_heads(portrait, size, height, positions):
    """Each with a little of its surroundings."""
    patch, box = make_frame(portrait, (2 * height, 2 * height), height)
    canvas = np.full((size[1], size[0], 3), (120, 115, 110), np.uint8)
    for x, y in positions:
        canvas[y : y + 2 * height, x : x + 2 * height] = patch
    return canvas, box + np.tile(positions, 2)


def compute_recall(faces, expected):
    return (boxes.compute_iou(faces.boxes[:, None], expected) > 0.5).any(0).mean()


GRAY_HOPPER = pytest.mark.xfail(
    strict=True, reason="the model misses some 85-pixel faces with a cap and glasses in gray"
)


@pytest.mark.parametrize(
    ("person", "gray"),
    [("astronaut", False), ("astronaut", True), ("hopper", False), pytest.param("hopper", True, marks=GRAY_HOPPER)],
)
def test_detects_every_face_in_video_call_grid(detector, person, gray, request):
    portrait = request.getfixturevalue(person), FACES[person]
    frame, expected = paste_heads(portrait, (1280, 720), 85, [(70 + 321 * x, 181 * y) for x, y in np.ndindex(4, 4)])
    frame = frame[..., 1] if gray else frame
    assert (
        compute_recall(detector.detect(frame), expected)
        == compute_recall(dffdm.Tracker().update(frame).faces, expected)
        == 1
    )


@pytest.mark.parametrize("left", range(1000, 1050, 10))
def test_detects_small_face_beside_large_face(detector, portrait, astronaut, left):
    frame, expected = paste_heads(portrait, (1280, 720), 90, [(left, 150)])
    frame[:, :900] = make_frame((astronaut, FACES["astronaut"]), (900, 720), 300)[0]
    assert len(faces := detector.detect(frame)) == 2 and compute_recall(faces, expected) == 1


def test_faces_just_above_min_face_in_a_large_jpeg(portrait, tmp_path):
    photo, expected = paste_heads(portrait, (4000, 3000), 99, [(811 * x, 707 * y) for x, y in np.ndindex(5, 4)])
    Image.fromarray(photo).save(tmp_path / "photo.jpg")
    assert compute_recall(dffdm.detect(tmp_path / "photo.jpg"), expected) == 1


def test_each_face_along_a_panorama_is_found_once(portrait):
    photo, expected = paste_heads(portrait, (16000, 1000), 42, [(397 * x, 400) for x in range(40)])
    assert len(faces := dffdm.detect(photo)) == 40 and compute_recall(faces, expected) == 1


@pytest.mark.parametrize("size", [(1280, 720), (640, 480), (2048, 1080), (1080, 2340)])
def test_camera_frame_needs_one_proposal_pass(detector, size):
    assert len(detector.pipeline.compiled.create_plan(detector.pipeline.plan_options, *size).proposal_passes) == 1


def test_lower_min_face_keeps_recall(crowd):
    counts = [len(dffdm.Detector(min_face=fraction).detect(crowd)) for fraction in (0.07, 0.05, 0.03, 0.02, 0.015)]
    assert counts == [25] * 5


def test_detect_returns_no_face_for_cat(detector):
    assert not detector.detect(data.chelsea()) and not dffdm.detect(data.chelsea())


def compute_roll(face):
    eye_line = face.landmarks[1] - face.landmarks[0]
    return -np.degrees(np.arctan2(eye_line[1], eye_line[0]))


@pytest.mark.parametrize("roll", range(0, 360, 15))
def test_any_roll_is_found_with_rotations_and_never_confidently_wrong_without(detector, portrait, roll):
    frame, _ = make_frame(portrait, (480, 480), 170, roll=roll)
    face = dffdm.Detector(rotations=True).detect(frame)[0]
    assert np.abs((face.box[:2] + face.box[2:]) / 2 - 240).max() < 35
    assert abs((compute_roll(face) - roll + 180) % 360 - 180) < 25
    assert abs((face.turn + roll + 180) % 360 - 180) <= 60
    upright = detector.detect(frame)
    assert upright or 45 < roll < 315
    assert all(abs((compute_roll(face) - roll + 180) % 360 - 180) < 45 for face in upright if face.score > 0.97)


@pytest.mark.parametrize("light", ["dim", "dark", "side", "back"])
def test_poor_light(detector, portrait, light):
    frame, box = make_frame(portrait, (640, 480), 200)
    if light == "back":
        figure = Image.new("1", (640, 480))
        ImageDraw.Draw(figure).ellipse((box + np.array([-25, -35, 25, 20])).tolist(), 1)
        lit = np.where(np.array(figure)[..., None], frame * 0.25, 255)
    else:
        gain = {"dim": 0.3, "dark": 0.1, "side": np.linspace(-0.3, 1.4, 640).clip(0.05)[:, None]}[light]
        lit = frame * gain + np.random.default_rng(0).normal(0, 3, frame.shape)
    assert_detects(detector.detect(lit.clip(0, 255).astype(np.uint8)), box)


@pytest.mark.parametrize("color", [(170, 205, 230), (20, 20, 20), (245, 245, 245)])
def test_detects_face_with_occluded_mouth(detector, portrait, color):
    frame, box = make_frame(portrait, (640, 480), 200)
    left, top, right, bottom = box.astype(int)
    frame[bottom - int(0.45 * (bottom - top)) : bottom, left:right] = color
    assert_detects(detector.detect(frame), box)


def test_no_small_face_inside_a_twelve_megapixel_close_up(portrait, hopper, tmp_path):
    frame, box = make_frame(portrait, (3000, 4000), 2000)
    frame[1300:1550, 1400:1612] = np.array(Image.fromarray(hopper[70:360, 140:385]).resize((212, 250)))
    Image.fromarray(frame).save(tmp_path / "selfie.jpg")
    assert_detects(dffdm.detect(tmp_path / "selfie.jpg"), box)


@pytest.mark.parametrize("scene", ["coffee", "rocket", "brick", "grass", "text", "page"])
def test_no_face_in_a_scene_without_people(detector, scene):
    assert not detector.detect(getattr(data, scene)())
    assert not dffdm.detect(getattr(data, scene)())


def test_sizes_may_change_from_frame_to_frame(detector, portrait):
    for size in [(640, 480), (641, 479), (333, 777), (640, 481)] * 2:
        frame, box = make_frame(portrait, size, 150)
        assert_detects(detector.detect(frame), box)


@pytest.mark.parametrize("center", [(0.04, 0.5), (0.96, 0.5), (0.5, 0.09), (0.5, 0.95)])
def test_truncated_face_has_clipped_box_and_crop(detector, portrait, center):
    frame, box = make_frame(portrait, (640, 480), 220, center)
    assert_detects(faces := detector.detect(frame), box)
    face = faces[0]
    assert (face.box >= 0).all()
    assert (face.box[2:] <= (640, 480)).all()
    assert face.crop(frame).shape[1::-1] == pytest.approx(face.box[2:] - face.box[:2], abs=2)
    assert face.visible == pytest.approx(
        boxes.compute_area(boxes.clip_boxes(box, 640, 480)) / boxes.compute_area(box), abs=0.15
    )


def test_landmarks_lie_on_the_eyes(detector, astronaut):
    assert np.abs(detector.detect(astronaut).landmarks[0, :2] - [(204, 101), (247, 104)]).max() < 6


@pytest.mark.parametrize("model", modelfile.list_shipped_models())
def test_threshold_of_one_half_suits_every_model(model, hopper):
    frame, box = make_frame((hopper, FACES["hopper"]), (360, 640), 240)
    detector = dffdm.Detector(model, threshold=0.5)
    faces = detector.detect(frame)
    assert boxes.compute_iou(faces.boxes[0], box) > 0.45
    assert ((faces.scores >= 0.5) & (faces.scores <= 1)).all()
    assert faces.boxes.dtype == faces.scores.dtype == np.float32
    assert (faces.landmarks is None) == (model != "front")
    assert not detector.detect(np.full_like(frame, 128))


def test_threshold_only_filters_detections(hopper):
    low, default = (dffdm.Detector(threshold=threshold).detect(hopper) for threshold in (0.1, None))
    assert np.array_equal(low.scored_boxes[:1], default.scored_boxes)


@pytest.mark.opencl
@pytest.mark.parametrize("model", ["front", "ssd", "alexnet"])
def test_opencl_finds_the_same_faces(model, portrait):
    frame, _ = make_frame(portrait, (360, 640), 230)
    on_cpu, on_opencl = (dffdm.Detector(model, device) for device in ("cpu", "opencl"))
    assert on_opencl.device.startswith("opencl:")
    assert boxes.compute_iou(on_cpu.detect(frame).boxes[0], on_opencl.detect(frame).boxes[0]) > 0.98


def test_recall_and_false_positives_on_seeded_scenes(astronaut, hopper):
    """The bounds are a few points from the shipped model's results, so that a worse retrained model fails."""
    detector, rng = dffdm.Detector(), np.random.default_rng(0)
    portraits = (astronaut, FACES["astronaut"]), (hopper, FACES["hopper"])
    backgrounds = [getattr(data, name)() for name in ("coffee", "rocket", "brick", "grass", "text", "chelsea")]
    recalls, false_positive_count = [], 0
    for index in range(60):
        image, expected = synthetic_scenes.make_degraded_scene(rng, portraits, backgrounds[index % len(backgrounds)])
        faces = detector.detect(image)
        matches = boxes.compute_iou(faces.boxes[:, None], expected) > 0.4
        recalls.append(matches.any(0).mean())
        false_positive_count += (~matches.any(1)).sum()
    assert np.mean(recalls) >= 0.86  # the shipped model has 0.917, and no false positive
    assert false_positive_count <= 4
