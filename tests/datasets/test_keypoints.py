import json

import numpy as np
import pytest

from dffdm import datasets
from dffdm.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore::dffdm.datasets.DatasetWarning")

BOX = [10, 20, 40, 60]
POINTS = np.random.default_rng(0).integers((10, 20), (50, 80), (68, 2)).tolist()
LANDMARKS = [[20, 40], [40, 40], [30, 50], [22, 65], [38, 65]]


def make_json_line(*faces, **labels):
    return json.dumps({"file": "a.jpg", "faces": [{"box": BOX} | face for face in faces], **labels})


def make_coco(points, names=None, **annotation):
    annotation |= {"image_id": 1, "category_id": 1, "bbox": BOX, "keypoints": [v for p in points for v in (*p, 2)]}
    categories = [{"id": 1, "name": "face", "keypoints": names}]
    return json.dumps(
        {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [annotation], "categories": categories}
    )


def test_points_poses_and_eyes(write_labels):
    full = {"points": [None, *POINTS[1:]], "pose": [350, -20, 5.5], "eyes_open": [0.25, None], "points_weight": 0.5}
    (image,) = datasets.read(write_labels("labels.jsonl", make_json_line(full, {"pose": "Frontal"}, eyes="Closed")))
    np.testing.assert_array_equal(image.points, [[[np.nan] * 2, *POINTS[1:]], [[np.nan] * 2] * 68])
    np.testing.assert_array_equal(image.poses, [[-10, -20, 5.5], [np.nan] * 3])
    np.testing.assert_array_equal(image.eyes_open, [[0.25, np.nan], [0, 0]])
    assert image.points.dtype == image.poses.dtype == image.eyes_open.dtype == np.float32
    assert (image.labels, image.face_labels) == ({"eyes": "Closed"}, [{"points_weight": 0.5}, {"pose": "Frontal"}])


def test_unknown_details_take_no_memory(write_labels):
    (image,) = datasets.read(write_labels("labels.jsonl", make_json_line({}, {}, eyes="blue")))
    for values, shape in ((image.points, (2, 68, 2)), (image.poses, (2, 3)), (image.eyes_open, (2, 2))):
        assert values.shape == shape and np.isnan(values).all() and not any(values.strides)


@pytest.mark.parametrize(
    ("faces", "message"),
    [
        ([{"points": POINTS[:67]}], "line 1: points must be 68 pairs .* not 67"),
        ([{"points": [[1, 2, 3]] * 68}], "each of the points must be 2 numbers"),
        ([{"points": np.divide(POINTS, 100).tolist()}], "not on the face's box"),
        ([{"points": np.add(POINTS, 100).tolist()}], "not on the face's box"),
        ([{"pose": [1, 2]}], "must be 3 numbers"),
        ([{"pose": {"yaw": 1, "pitch": 2, "roll": 3}}], "must be 3 numbers"),
        ([{"pose": [1, 2, 4000]}], "in degrees"),
        ([{"pose": [1.2, -0.3, 0.1]}] * 20, "radians"),
        ([{"eyes_open": [80, 90]}], "from 0 to 1"),
        ([{"eyes_open": 1}], "two values"),
        ([{"irises": [[1, 2]]}], "irises must be 2 pairs"),
        ([{"eye_gaze": [100, 0]}], "from -90 to 90"),
        ([{"blendshapes": [0.5] * 52}], "must be a JSON object"),
        ([{"blendshapes": {"JawOpen": 1}}], "'JawOpen' is not in dffdm.BLENDSHAPE_NAMES"),
        ([{"blendshapes": {"jawOpen": 80}}], "jawOpen must be from 0 to 1"),
    ],
)
def test_invalid_details_are_rejected(write_labels, faces, message):
    with pytest.raises(DataError, match=message):
        datasets.read(write_labels("labels.jsonl", make_json_line(*faces)))


def test_ibug_points_are_one_based(write_labels):
    rows = [f"{x} {y}" for x, y in POINTS]
    directory = write_labels("images/a.pts", "\r\n".join(["version: 1", "n_points:  68", "{", *rows, "}"]))
    (image,) = datasets.read(directory)
    assert image.file.name == "a.jpg" and np.array_equal(image.points[0] + 0.5, POINTS)
    assert np.array_equal(image.boxes[0] + 0.5, [*np.min(POINTS, 0), *np.max(POINTS, 0)])
    with pytest.raises(DataError, match=r"b\.pts: it has 39 points"):
        datasets.read(write_labels("images/b.pts", "\n".join(rows[:39])))


def test_csv_gives_poses_and_eyes(write_labels):
    first, second = datasets.read_set(
        write_labels("x.csv", "file;Roll;Pitch;Yaw;Eyes\na.jpg;1;2;-30,5;open\nb.jpg")
    ).pictures
    assert (first.poses.tolist(), first.eyes_open.tolist(), first.labels["Roll"]) == ([[-30.5, 2, 1]], [[1, 1]], "1")
    assert np.isnan(second.poses).all()
    assert datasets.read_set(write_labels("x.csv", "file,roll\na.jpg,summer")).pictures[0].labels == {"roll": "summer"}


@pytest.mark.parametrize(
    ("names", "order"),
    [
        (None, [0, 1, 2, 3, 4]),
        (["1", "2", "3", "4", "5"], [0, 1, 2, 3, 4]),
        (["nose", "left_eye", "right_eye", "left_mouth", "right_mouth"], [2, 0, 1, 3, 4]),
        (["nose", "left_eye", "right_eye", "left_mouth", "right_mouth"], [2, 1, 0, 4, 3]),  # the person's left
        (["MouthLeft", "r_eye", "left ear", "nosetip", "lefteye", "right-mouth-corner"], [3, 1, 3, 2, 0, 4]),
    ],
)
def test_coco_keypoints_are_mapped_by_name(write_labels, names, order):
    (image,) = datasets.read(write_labels("x.json", make_coco([LANDMARKS[index] for index in order], names)))
    assert image.landmarks[0].tolist() == LANDMARKS


def test_coco_unknown_keypoints_are_dropped(write_labels):
    names = ["nose", "left_eye", "right_eye", "left_ear", "right_ear"]
    (image,) = datasets.read(
        write_labels("x.json", make_coco([LANDMARKS[2], LANDMARKS[1], LANDMARKS[0], [50, 45], [10, 45]], names))
    )
    np.testing.assert_array_equal(image.landmarks[0], [*LANDMARKS[:3], [np.nan] * 2, [np.nan] * 2])
    with pytest.raises(DataError, match="4 keypoints, and its class names 5"):
        datasets.read(write_labels("x.json", make_coco(LANDMARKS[:4], names)))


def test_coco_points_and_crowds(write_labels):
    (image,) = datasets.read(write_labels("x.json", make_coco(POINTS, iscrowd=1)))
    assert image.points[0].tolist() == POINTS and image.ignore[0] and image.face_labels[0]["iscrowd"]


def test_csv_anatomical_left_and_right_are_swapped(write_labels):
    (image,) = datasets.read_set(
        write_labels("x.csv", "file,left_x,left_y,right_x,right_y\na.jpg,40,41,20,40")
    ).pictures
    assert image.landmarks[0, :2].tolist() == [[20, 40], [40, 41]]


def test_csv_eye_openness_accepts_words_and_is_swapped(write_labels):
    table = "file,x,y,w,h,left_x,left_y,right_x,right_y,Left eye open,Right eye open,point_0_x\n"
    (image,) = datasets.read(write_labels("a.csv", table + "a.jpg,10,20,40,60,40,40,20,40,TRUE,0.25,here"))
    assert image.eyes_open.tolist() == [[0.25, 1]] and np.isnan(image.points).all()
    assert image.labels["point_0_x"] == "here"


def test_csv_polygon_is_rejected(write_labels):
    with pytest.raises(DataError, match="a box needs the columns"):
        datasets.read(write_labels("a.csv", "file,x1,y1,x2,y2,x3,y3,x4,y4\na.jpg,10,10,90,12,90,90,10,88"))
