"""Draws the linear SVM template of a HOG or SIFT model."""

import math

import numpy as np
from PIL import Image, ImageDraw

from dffdm.modelfile import Model

IMAGE_SIZE = 576


def draw_template(model: Model) -> Image.Image:
    """In each cell, a line along each edge orientation, whose brightness is its positive weight."""
    weights = model.tensors["weights"]
    if hog := model.settings["hog"]:
        channel_groups = weights[..., : 36 if hog["dalal_triggs"] else 27].reshape(*weights.shape[:2], -1, 9)
    else:
        channel_groups = weights.reshape(4, 4, 2, 4)
    strengths = channel_groups.sum(2).clip(0)  # (rows, columns, unsigned orientations)
    strengths /= max(strengths.max(), 1e-12)
    image, cell_size = Image.new("L", (IMAGE_SIZE, IMAGE_SIZE)), IMAGE_SIZE / len(strengths)
    canvas = ImageDraw.Draw(image)
    for (row, column, orientation), strength in sorted(np.ndenumerate(strengths), key=lambda entry: entry[1]):
        angle = math.pi * orientation / strengths.shape[2]  # of the gradient, which is normal to the edge
        x, y = (column + 0.5) * cell_size, (row + 0.5) * cell_size
        dx, dy = -0.45 * cell_size * math.sin(angle), 0.45 * cell_size * math.cos(angle)
        canvas.line((x - dx, y - dy, x + dx, y + dy), round(255 * strength), round(cell_size / 16))
    stretch = math.sqrt(model.settings["aspect_ratio"])
    return image.resize((round(IMAGE_SIZE * stretch), round(IMAGE_SIZE / stretch)))
