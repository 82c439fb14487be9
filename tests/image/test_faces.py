import numpy as np
import pytest
from camera_buffers import rgb_to_buffer

import dffdm
from dffdm._image.drawing import GREEN


def make_faces(count=1):
    return dffdm.Faces.from_scored_boxes(np.float32([[10, 20, 50, 70, 0.75]] * count).reshape(-1, 5), 100, 120)


def test_draw_returns_annotated_rgb_copy():
    rgb = np.full((120, 100, 3), (200, 100, 50), np.uint8)
    for image, color in (rgb, "rgb"), (rgb[..., ::-1], "bgr"), (rgb_to_buffer(rgb, "nv12"), "nv12"):
        drawn = make_faces().draw(image, color)
        assert (drawn.mode, drawn.size, drawn.getpixel((10, 40))) == ("RGB", (100, 120), GREEN)
        assert drawn.getpixel((90, 110)) == pytest.approx((200, 100, 50), abs=2)
    assert (rgb == (200, 100, 50)).all()
    assert np.array_equal(make_faces(0).draw(rgb), rgb)


def test_to_records_without_landmarks():
    (record,) = make_faces().to_records()
    expected = {"width": 100, "height": 120, "x1": 10, "y1": 20, "x2": 50, "y2": 70, "score": 0.75, "left_eye_x": None}
    assert list(record.items())[:8] == list(expected.items())
    assert len(record) == 17
    assert make_faces(0).to_records() == []


def test_to_records_and_repr_with_details(hopper):
    faces = dffdm.detect(hopper, details=True)
    (record,), (face,) = faces.to_records(), faces
    actual = [record[column] for column in ("nose_y", "roll", "right_eye_open", "point_67_x")]
    assert actual == pytest.approx(
        [face.landmarks[2, 1], face.pose[2], face.eyes_open[1], face.points[67, 0]], abs=0.01
    )
    assert "pose=[" in repr(face)
    assert faces.draw(hopper).size == (512, 600)


def test_details_are_none_without_details():
    (face,) = make_faces()
    assert [face.points, face.pose, face.eyes_open, face.mouth_open, face.distance()] == [None] * 5


def test_repr_gives_count_and_is_bounded():
    face = "Face(box=[10.0, 20.0, 50.0, 70.0], score=0.750)"
    assert repr(make_faces(0)) == "<Faces: 0 in a 100x120 image>"
    assert repr(make_faces()) == f"<Faces: 1 in a 100x120 image\n  {face}>"
    assert repr(make_faces(500)).count(face) == 10
