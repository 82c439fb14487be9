import pickle
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import dffdm
from dffdm import modelfile
from dffdm._anonymization.search import FaceSearch, is_in_crowd
from dffdm.hiding import hide_boxes

HOPPER_FACE = np.array([172, 108, 352, 330])


def make_gallery(portrait, face_height, count, size):
    """A row of portraits on gray, and the boxes of their faces."""
    scale = face_height / (HOPPER_FACE[3] - HOPPER_FACE[1])
    small = Image.fromarray(portrait).resize((round(512 * scale), round(600 * scale)), Image.Resampling.LANCZOS)
    canvas = Image.new("RGB", size, "gray")
    corners = [(index * size[0] // count + 5, size[1] // 2) for index in range(count)]
    for corner in corners:
        canvas.paste(small, corner)
    return np.asarray(canvas), np.tile(corners, 2) + HOPPER_FACE * scale


def is_masked(pixels, original, box):
    """Whether the detail of the face is gone."""
    x1, y1, x2, y2 = box.round().astype(int)
    after, before = (np.diff(each[y1:y2, x1:x2].astype(int), 2, axis=1).std() for each in (pixels, original))
    return after < 0.2 * before


def contains_all(outer, inner):
    is_inside = (outer[:, None, :2] <= inner[:, :2]) & (outer[:, None, 2:] >= inner[:, 2:])
    return is_inside.all(2).any(0).all()


@pytest.mark.parametrize(("face_height", "count"), [(20, 12), (60, 8)])
def test_hide_faces_masks_small_faces_in_large_image(hopper, face_height, count):
    image, boxes = make_gallery(hopper, face_height, count, (1600, 1400))
    output = dffdm.hide_faces(image, device="cpu")
    assert all(is_masked(output, image, box) for box in boxes)
    assert np.array_equal(output[:600], image[:600])


@pytest.mark.parametrize(
    "arguments", [{"min_face": 0.3}, {"threshold": 0.999}, {"rotations": False}, {"photo": True}, {"min_face": 0.01}]
)
def test_detector_arguments_only_add_boxes(hopper, arguments):
    image = make_gallery(hopper, 30, 4, (480, 400))[0].copy()
    image[:150, :128] = hopper[::-4, ::-4]
    expected = dffdm.Hider(device="cpu").find(image)
    assert (expected[:, 3] < 150).any() and (expected[:, 1] > 200).sum() >= 4
    assert contains_all(dffdm.Hider(device="cpu", **arguments).find(image), expected)


@pytest.mark.parametrize("arguments", [{}, {"threshold": 0.05, "min_face": 0.04}, {"photo": True}])
def test_reported_faces_are_masked_despite_blur_limits(nested, arguments):
    reported = dffdm.Detector(device="cpu", **arguments).detect(nested)
    hider = dffdm.Hider(device="cpu", blur_threshold=1, blur_min_face=5000, **arguments)
    assert reported and contains_all(hider.find(nested), reported.boxes)


@pytest.mark.parametrize(
    ("limits", "expected_count"),
    [({"blur_min_face": 30}, 4), ({"blur_min_face": 45}, 0), ({"blur_threshold": 0.3}, 4), ({"blur_threshold": 1}, 0)],
)
def test_blur_limits_mask_less(hopper, limits, expected_count):
    image, boxes = make_gallery(hopper, 30, 4, (640, 600))
    output = pickle.loads(pickle.dumps(dffdm.Hider(device="cpu", **limits))).hide(image)
    assert sum(is_masked(output, image, box) for box in boxes) == expected_count


def test_find_keeps_box_inside_another(nested):
    boxes = dffdm.Hider(device="cpu").find(nested)
    assert np.abs(boxes - [220, 320, 280, 392]).max(1).min() < 15


def test_hide_keeps_channel_order(hopper):
    hider = dffdm.Hider(device="cpu")
    rgb = hider.hide(hopper)
    assert is_masked(rgb, hopper, HOPPER_FACE)
    assert np.array_equal(hider.hide(hopper[..., ::-1], "bgr"), rgb[..., ::-1])


def test_hide_faces_masks_low_score_face(hopper, monkeypatch):
    model, detect = modelfile.load("front"), dffdm.Detector.detect
    model = replace(model, settings=model.settings | {"threshold": 0.5, "mask_threshold": 0.3})

    def detect_at_low_threshold_only(detector, image):
        return detect(detector, image)[: int(detector.threshold <= 0.3)]

    monkeypatch.setattr(dffdm.Detector, "detect", detect_at_low_threshold_only)
    assert is_masked(dffdm.hide_faces(hopper, model=model, device="cpu"), hopper, HOPPER_FACE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_faces": 1}, "faces unmasked"),
        ({"model": "alexnet"}, "faces unmasked"),
        ({"style": "pixelate"}, "blur, mosaic, solid"),
        ({"blur_threshold": 2}, "blur_threshold"),
        ({"blur_min_face": 0.03}, "blur_min_face is in pixels"),
    ],
)
def test_hider_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        dffdm.Hider(**arguments)


def test_hider_takes_no_keep_and_rejects_array_of_boxes():
    assert "0 kept" in repr(dffdm.Hider(keep=None))
    with pytest.raises(TypeError, match="hide_boxes"):
        dffdm.Hider(boxes=np.zeros((1, 4)))


def test_save_boxes_takes_generator(hopper, tmp_path):
    Image.fromarray(hopper).save(tmp_path / "hopper.png")
    dffdm.Hider(device="cpu").save_boxes(tmp_path.glob("*.png"), tmp_path / "boxes.csv")
    assert "hopper.png,0,512,600" in (tmp_path / "boxes.csv").read_text(encoding="utf-8-sig")


def test_hide_boxes_clips_boxes_to_single_plane(hopper):
    plane = hopper[..., 1].copy()
    hide_boxes(plane, np.array([[-90, -90, -9, -9], [600, 0, 700, 90], [172, 108, 900, 330]]))
    assert is_masked(plane, hopper[..., 1], HOPPER_FACE) and np.array_equal(plane[420:], hopper[420:, :, 1])


@pytest.mark.parametrize("quarter_turns", range(4))
def test_find_returns_one_box_for_face_in_any_orientation(hopper, quarter_turns):
    face_mask = np.zeros(hopper.shape[:2], bool)
    face_mask[108:330, 172:352] = True
    rows, columns = np.rot90(face_mask, quarter_turns).nonzero()
    boxes = dffdm.Hider(device="cpu").find(np.rot90(hopper, quarter_turns))
    expected = [columns.min(), rows.min(), columns.max(), rows.max()]
    assert np.sum(np.abs(boxes - expected).max(1) < 60) == 1


@pytest.mark.parametrize(
    ("stored", "blur_threshold", "expected"),
    [
        ((None, None), None, (0.3, 0.2)),
        ((0.2, 0.1), None, (0.2, 0.1)),
        ((0.2, 0.1), 0.4, (0.4, 0.4)),
        ((0.2, 0.1), 0.15, (0.15, 0.1)),
        ((0.2, 0.1), 0.05, (0.05, 0.05)),
    ],
)
def test_operating_point_comes_from_model(stored, blur_threshold, expected):
    model = modelfile.load("front")
    settings = {"threshold": 0.5, "mask_threshold": stored[0], "weak_mask_threshold": stored[1]}
    search = FaceSearch(replace(model, settings=model.settings | settings), blur_threshold, None, device="cpu")
    assert (search.threshold, search.weak_threshold) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("face_count", "weak_size", "is_video", "is_expected"),
    [(3, 25, False, True), (2, 25, False, False), (3, 60, False, False), (3, 25, True, False)],
)
def test_weak_detection_is_masked_only_in_still_crowd(face_count, weak_size, is_video, is_expected, monkeypatch):
    rows = [[50 * index, 0, 50 * index + 30, 30, 0.9] for index in range(face_count)]
    faces = dffdm.Faces.from_scored_boxes(np.float32([*rows, [0, 100, weak_size, 100 + weak_size, 0.05]]), 200, 200)
    monkeypatch.setattr(dffdm.Detector, "detect", lambda detector, _: faces[faces.scores >= detector.threshold])
    model = modelfile.load("front")
    model = replace(model, settings=model.settings | {"mask_threshold": 0.1, "weak_mask_threshold": 0.02})
    image = dffdm.pictures.load(np.zeros((200, 200, 3), np.uint8))
    strong, weak = FaceSearch(model, None, None, device="cpu").detect_faces(image, is_video=is_video)
    assert (strong.scores < 0.1).any() == is_expected != bool(weak)


@pytest.mark.parametrize("model", ["front", "ssd"])
def test_crowd_gets_about_one_mask_for_each_face(crowd, model):
    assert 25 <= len(dffdm.Hider(model, device="cpu").find(crowd)) <= 28


@pytest.mark.parametrize("seed", range(10))
def test_is_in_crowd_matches_pairwise_count(seed):
    rng = np.random.default_rng(seed)
    sizes, is_reportable = rng.uniform(10, 200, 3 * seed), rng.random(3 * seed) < 0.5
    is_similar = np.abs(np.log(sizes[:, None] / sizes[is_reportable])) < np.log(1.5)
    assert np.array_equal(is_in_crowd(sizes, is_reportable), is_similar.sum(1) >= 3)


def test_shipped_model_has_operating_point():
    settings = modelfile.load("front").settings
    assert 0 < settings["weak_mask_threshold"] <= settings["mask_threshold"] <= settings["threshold"]


@pytest.mark.parametrize("box", [(60, 60, 120, 140), (90.5, 90.5, 93.2, 94.9), (20, 80, 180, 100), (-30, -30, 40, 50)])
@pytest.mark.parametrize(("dtype", "bit_depth"), [(np.uint8, 8), (np.uint16, 10)])
def test_whole_box_is_opaque(box, dtype, bit_depth):
    plane = hide_boxes(np.zeros((200, 200), dtype), [box], "solid", bit_depth=bit_depth)
    (x1, y1), (x2, y2) = np.floor(box[:2]).clip(0).astype(int), np.ceil(box[2:]).astype(int)
    assert (plane[y1:y2, x1:x2] == 2 ** (bit_depth - 1)).all()


def test_mask_is_soft_ellipse_that_covers_hair():
    plane = hide_boxes(np.zeros((400, 400), np.uint8), [(150, 150, 250, 270)], "solid")
    assert plane[105, 200] == plane[200, 130] == 128 and plane[110, 130] == 0
    assert 0 < np.abs(np.diff(plane[200].astype(int))).max() < 20


@pytest.mark.parametrize("style", ["blur", "mosaic", "solid"])
def test_mask_does_not_depend_on_detail(style):
    """A pattern with a period of a fifth of the face's width changes the mask by under a tenth of its amplitude."""
    flat = np.full((400, 400, 3), 128, np.uint8)
    wave = np.sin(np.arange(400) * 2 * np.pi / 20)
    patterned = (flat + 100 * np.outer(wave, wave)[..., None]).astype(np.uint8)
    for image in flat, patterned:
        hide_boxes(image, [(150, 150, 250, 250)], style)
    assert np.abs(patterned.astype(int) - flat)[150:250, 150:250].max() < 10


@pytest.mark.parametrize(
    ("style", "min_colors", "max_colors"), [("blur", 200, 10**5), ("mosaic", 4, 25), ("solid", 1, 1)]
)
def test_style_selects_fill(hopper, style, min_colors, max_colors):
    face = dffdm.hide_faces(hopper, style=style, device="cpu")[150:300, 200:320]
    assert min_colors <= len(np.unique(face.reshape(-1, 3), axis=0)) <= max_colors
