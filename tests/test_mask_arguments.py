"""`hide_boxes` rejects arguments that it cannot mask correctly."""

import numpy as np
import pytest
from PIL import Image

from dffdm.hiding import hide_boxes


@pytest.mark.parametrize("pixels", [Image.new("RGB", (9, 9)), np.asarray(Image.new("L", (9, 9))), np.zeros((9, 9))])
def test_pixels_must_be_writable_integers(pixels):
    with pytest.raises(TypeError, match="pixels must be a writable array of integers"):
        hide_boxes(pixels, [[1, 1, 5, 5]])


@pytest.mark.parametrize("boxes", [[[np.nan, 1, 5, 5]], [[1, 1, np.inf, 5]], [1, 1, 5, 5], [[1, 1, 5, 5, 0.9]]])
def test_boxes_must_be_finite_rows(boxes):
    with pytest.raises(ValueError, match="boxes must be finite rows"):
        hide_boxes(np.zeros((9, 9), np.uint8), boxes)
