import numpy as np
from PIL import Image

import dffdm
from dffdm._image import drawing


def test_labels_do_not_overlap_faces(hopper):
    head = np.asarray(Image.fromarray(hopper[90:350, 150:375]).resize((30, 34), Image.Resampling.LANCZOS))
    crowd = np.pad(np.tile(head, (3, 3, 1)), ((40, 40), (40, 40), (0, 0)), constant_values=128)
    faces = dffdm.detect(crowd, device="cpu")
    assert len(faces) >= 6
    plain = np.asarray(drawing.draw_faces(Image.fromarray(crowd), faces))
    is_label = (np.asarray(drawing.draw_faces(Image.fromarray(crowd), faces, ["0.88"] * len(faces))) != plain).any(2)
    assert is_label.any()
    assert not any(is_label[y1 + 1 : y2 - 1, x1 + 1 : x2 - 1].any() for x1, y1, x2, y2 in faces.boxes.astype(int))
