"""Ids after one face has passed behind another."""

import io

import numpy as np
import pytest
import synthetic_scenes
from PIL import Image

import dffdm


@pytest.mark.parametrize(
    ("step", "reverses", "details", "as_jpeg"),
    [(3, False, False, False), (3, False, True, False), (30, False, False, True), (9, True, False, False)],
)
def test_occluded_face_keeps_id(step, reverses, details, as_jpeg, astronaut, hopper):
    rear, front = (head.reduce(2) for head in synthetic_scenes.make_heads(astronaut, hopper))
    approach = np.r_[0, 0, 0:150:step]
    tracker, ids = dffdm.Tracker(dffdm.Detector(device="cpu", details=details)), []
    for index, left in enumerate(np.r_[approach, 150, approach[::-1] if reverses else 300 - approach[::-1]]):
        frame = Image.new("RGB", (384, 160), "gray")
        frame.paste(rear, (int(left), 30))
        frame.paste(front, (150, 30))
        if as_jpeg:
            frame.resize((1536, 640)).save(file := io.BytesIO(), "jpeg")
        faces = tracker.update(file.getvalue() if as_jpeg else frame, index / 30).faces
        distances_from_center = np.abs(faces.boxes[:, ::2].mean(1) - faces.width / 2)
        ids.append(faces.ids[distances_from_center.argsort()].tolist())
    assert min(map(len, ids)) == 1
    assert len(ids[0]) == 2 and ids[-1] == ids[0]


class FixedBoxDetector(dffdm.Detector):
    def detect(self, image, color="rgb"):
        return dffdm.Faces.from_scored_boxes(np.float32([[0, 0, 75, 90, 0.9], [75, 0, 150, 90, 0.9]]), 150, 90)


def test_appearance_outweighs_position_of_adjacent_faces(astronaut, hopper):
    first, second = (np.asarray(head.reduce(2)) for head in synthetic_scenes.make_heads(astronaut, hopper))
    tracker = dffdm.Tracker(FixedBoxDetector(device="cpu"))
    for _ in range(3):
        assert tracker.update(np.hstack([first, second])).faces.ids.tolist() == [1, 2]
    assert tracker.update(np.hstack([second, first])).faces.ids.tolist() == [2, 1]
