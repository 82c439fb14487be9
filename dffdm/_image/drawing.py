"""Draws boxes, landmarks, head pose axes and labels."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dffdm._geometry import boxes, face_points, rotations
from dffdm._utils.arrays import Array

type Color = tuple[int, int, int]
GREEN, YELLOW = (0, 230, 118), (255, 214, 0)
AXIS_COLORS = (255, 61, 61), GREEN, (41, 121, 255)
MIN_FONT_SIZE = 11

_load_font = lru_cache(8)(ImageFont.load_default)


def draw_faces(
    image: Image.Image, faces: Any, labels: Sequence[str] | None = None, colors: Sequence[Color] | None = None
) -> Image.Image:
    """Draw the arrays of a `Faces` in place on `image`, which may be a scaled copy, and return it."""
    scale = np.array((image.width / faces.width, image.height / faces.height))
    draw = ImageDraw.Draw(image)
    line_width = max(1, round(min(image.size) / 300))
    colors = colors or [GREEN] * len(faces)
    occupied = faces.boxes * np.tile(scale, 2)  # label boxes are appended
    for index, (x1, y1, x2, y2) in enumerate(occupied.tolist()):
        draw.rectangle((x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)), outline=colors[index], width=line_width)
        if faces.points is not None:
            _draw_details(draw, faces.points[index] * scale, faces.poses[index], line_width)
        elif faces.landmarks is not None:
            for point in (faces.landmarks[index] * scale).tolist():
                draw.circle(point, min(1.5 * line_width, max(0.5, (x2 - x1) / 40)), fill=YELLOW)
    for index, label in enumerate(labels or ()):
        for font_size in max(MIN_FONT_SIZE, 7 * line_width), MIN_FONT_SIZE:
            font = _load_font(font_size)
            if box := _find_label_box(font.getlength(label) + 2, font_size + 2, index, occupied, image):
                draw.text((box[0] + 1, box[1] + 1), label, colors[index], font, "lt", stroke_width=1, stroke_fill=0)
                occupied = np.vstack([occupied, box])
                break
    return image


def _draw_details(draw: ImageDraw.ImageDraw, points: Array, pose: Array, line_width: int) -> None:
    for contour in face_points.CONTOURS:
        draw.line(points[contour].ravel().tolist(), YELLOW, max(line_width // 2, 1))
    nose, length = points[face_points.NOSE_TIP], np.ptp(points, axis=0).max() / 2
    for axis, color in zip(rotations.euler_to_matrix(pose).T, AXIS_COLORS, strict=True):
        draw.line([*nose.tolist(), *(nose + length * axis[:2]).tolist()], color, line_width)


def _find_label_box(width: float, height: float, index: int, occupied: Array, image: Image.Image) -> list[float] | None:
    """A box above, below or inside face `index` that overlaps no other face or label."""
    x1, y1, _, y2 = occupied[index]
    left, others = max(min(x1, image.width - width), 0), np.delete(occupied, index, 0)
    is_large = y2 - y1 > 5 * height
    for top in (y1 - height, y2, y1) if is_large else (y1 - height, y2):
        box = [left, top, left + width, top + height]
        if 0 <= top <= image.height - height and not boxes.compute_iou(np.array(box), others).any():
            return box
    return None
