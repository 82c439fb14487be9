"""Draws masks: soft-edged ellipses whose fill depends on a few mean colors at most, since a blur can be inverted."""

from typing import Literal, get_args

import numpy as np

from dffdm._utils.arrays import Array, ImageArray

type Style = Literal["blur", "mosaic", "solid"]

STYLES: tuple[str, ...] = get_args(Style.__value__)
GRID_SIZES = {"blur": 4, "mosaic": 5}  # cells across a mask, of which the face spans 60%
# The opaque ellipse, in box widths and heights. It contains the box's corners, and is raised to cover the hair.
RADII, CENTER_OFFSET = (0.78, 0.9), (0, -0.13)
FEATHER = 0.12  # the width of the soft edge outside that ellipse, as a fraction of its radii


def hide_boxes(pixels: ImageArray, boxes: Array, style: Style = "blur", *, bit_depth: int = 8) -> ImageArray:
    """Mask the head around each face box, in place. The whole box lies in the opaque part of its mask.

    Args:
        pixels: one plane, or three channels in any order.
        style: "blur" or "mosaic" of a few mean colors, or "solid" gray.
        bit_depth: of the samples, if `pixels` is uint16.
    """
    check_style(style)
    if not (isinstance(pixels, np.ndarray) and pixels.flags.writeable and pixels.dtype.kind in "ui"):
        raise TypeError("pixels must be a writable array of integers, such as numpy.array(pil_image)")
    boxes = np.asarray(boxes, float)
    if boxes.size and (boxes.shape[1:] != (4,) or not np.isfinite(boxes).all()):
        raise ValueError(f"boxes must be finite rows of x1, y1, x2, y2, with the shape (N, 4), not {boxes!r}")
    channels = np.atleast_3d(pixels)
    for center, radii in zip(*_compute_ellipses(boxes), strict=True):
        outer_radii = radii * (1 + FEATHER)
        left, top = np.floor(center - outer_radii).clip(0).astype(int)
        right, bottom = np.ceil(center + outer_radii).clip(0).astype(int)
        region = channels[top:bottom, left:right]
        if not region.size:
            continue
        height, width, channel_count = region.shape
        opacity = _compute_opacity(width, height, center - (left, top), radii)
        visible_fraction = np.divide((width, height), 2 * outer_radii)
        for channel in range(channel_count):
            plane = region[..., channel].astype(np.float32)
            fill = _compute_fill(plane, style, visible_fraction, bit_depth)
            plane -= fill
            plane *= 1 - opacity
            plane += fill
            region[..., channel] = np.rint(plane, out=plane)
    return pixels


def check_style(style: str) -> None:
    if style not in STYLES:
        raise ValueError(f"style must be one of {', '.join(STYLES)}, not {style!r}")


def is_masked(boxes: Array, mask_boxes: Array) -> Array:
    """(N,): whether each of `boxes` is inside the opaque part of one mask."""
    centers, radii = _compute_ellipses(mask_boxes)
    farthest_corners = np.maximum(abs(boxes[:, None, :2] - centers), abs(boxes[:, None, 2:] - centers))
    return (np.linalg.norm(farthest_corners / radii, axis=2) <= 1).any(1)


def _compute_ellipses(boxes: Array) -> tuple[Array, Array]:
    """(N, 2) centers and radii. The added pixel covers samples that are partly inside the box."""
    corners = np.sort(np.asarray(boxes, float).reshape(len(boxes), 2, 2), 1)
    sizes = corners[:, 1] - corners[:, 0]
    return corners.mean(1) + sizes * CENTER_OFFSET, sizes * RADII + 1


def _compute_opacity(width: int, height: int, center: Array, radii: Array) -> Array:
    x = ((np.arange(width) + 0.5 - center[0]) / radii[0]).astype(np.float32)
    y = ((np.arange(height) + 0.5 - center[1]) / radii[1]).astype(np.float32)
    distance = np.sqrt(x**2 + y[:, None] ** 2)
    return ((1 + FEATHER - distance) / FEATHER).clip(0, 1)


def _compute_fill(plane: Array, style: Style, visible_fraction: Array, bit_depth: int) -> Array | int:
    from PIL import Image

    if style == "solid":
        return 1 << bit_depth - 1  # mid-gray, in RGB and in YUV
    columns, rows = np.rint(GRID_SIZES[style] * visible_fraction).clip(1, GRID_SIZES[style]).astype(int).tolist()
    means = Image.fromarray(plane).resize((columns, rows), Image.Resampling.BOX)
    interpolation = Image.Resampling.BICUBIC if style == "blur" else Image.Resampling.NEAREST
    return np.asarray(means.resize(plane.shape[::-1], interpolation)).clip(0, (1 << bit_depth) - 1)
