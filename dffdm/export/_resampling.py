"""_image/resampling.py in ONNX operators."""

import numpy as np

from dffdm._engine.onnx.expressions import Tensor, stack
from dffdm._native.image import COLUMN_WHOLE, NOISE_FLOOR, RANGE_RATIO, ROW_WHOLE, STANDARDIZATION_STEP

# A bounded resize reads two runs of adjacent pixels along each axis, as in csrc/image/resample.cpp.
ROW_RUN, COLUMN_RUN = 2, 4
LONG_ROW = 2600  # pixels; in a wider region, the two runs of rows overlap at the center


def preprocess(
    image: Tensor, width: Tensor, height: Tensor, region: Tensor | None = None, bounded: bool = False
) -> Tensor:
    return standardize(resize(image, width, height, region, bounded))


def resize(image: Tensor, width: Tensor, height: Tensor, region: Tensor | None, bounded: bool = False) -> Tensor:
    """`resampling.resize`, as NCHW."""
    extent = stack(0 * width, 0 * height, image.dim(1), image.dim(0)) if region is None else region
    centered = extent[2] - extent[0] > LONG_ROW
    # Runtimes transpose two axes much faster than three.
    rows, rows_inside = _resize_axis(image.reshape(0, -1), height, extent[1::2], ROW_WHOLE, bounded * ROW_RUN, centered)
    by_column = rows.transpose(1, 0).op("Reshape", stack(image.dim(1), 3 * height).astype(np.int64))
    columns, columns_inside = _resize_axis(by_column, width, extent[::2], COLUMN_WHOLE, bounded * COLUMN_RUN)
    pixels = columns.transpose(1, 0)[None].reshape(3, -1, 0)
    if region is not None:
        inside = rows_inside[:, None] & columns_inside
        mask = inside.astype(np.float32)
        color = (pixels * mask).reduce("Sum", 1, 2, keepdims=True) / mask.reduce("Sum", 0, 1).maximum(1)
        pixels = inside.op("Where", pixels, color)
    return pixels[None]


def standardize(pixels: Tensor) -> Tensor:
    sample = pixels[0, :, ::STANDARDIZATION_STEP, ::STANDARDIZATION_STEP]
    mean = sample.reduce("Mean", 1, 2, keepdims=True)
    deviation = ((sample - mean) ** 2).reduce("Mean", 0, 1, 2).op("Sqrt")
    value_range = sample.reduce("Max", 0, 1, 2) - sample.reduce("Min", 0, 1, 2)
    return (pixels - mean) / (deviation.maximum(value_range / RANGE_RATIO) + NOISE_FLOOR)


def _resize_axis(
    pixels: Tensor, length: Tensor, extent: Tensor, weight_sum: int, run_length: int, centered: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Resize the first axis of a 2-D tensor. Also returns the mask of output lines inside the image.

    A `run_length` of 0 averages the whole area. Weights are rounded as the native ones are, to multiples of
    1 / `weight_sum`, since a marginal score depends on it.
    """
    source_length, step = pixels.dim(0), (extent[1] - extent[0]) / length
    centers, span = extent[0] + (length.range()[:, None] + 0.5) * step, step.maximum(1)
    inside = (centers >= 0) & (centers < source_length)
    low = (centers - span / 2).maximum(0).minimum(source_length - 0.25)
    high = (centers + span / 2).maximum(low + 0.25).minimum(source_length)
    taps = low.op("Floor") + (np.arange(2 * run_length) if run_length else (span + 1).op("Ceil").range())
    before, after = (
        (((edge - low) / (high - low)).maximum(0).minimum(1) * weight_sum + 0.5).op("Floor")
        for edge in (taps, taps + 1)
    )
    weights = (after - before) / weight_sum
    if run_length:
        is_sampled = (inside & (high - low.op("Floor") > 2 * run_length + 1e-3))[:, 0].any()
        run_centers = low + (high - low) * [0.25, 0.75]
        if centered is not None:
            run_centers = centered.op("Where", (low + high) / 2 + [-0.5, 0.5], run_centers)
        starts = (run_centers - (run_length - 1) / 2).op("Floor").maximum(0).minimum(source_length - run_length)
        taps = is_sampled.op("Where", (starts[:, :, None] + np.arange(run_length)).reshape(0, -1), taps)
        weights = is_sampled.op("Where", 0.5 / run_length, weights)
    lines = pixels[taps.minimum(source_length - 1).astype(np.int64)].astype(np.float32)
    result = ((weights[:, None] @ lines)[:, 0] + 0.5).op("Floor")
    if run_length == ROW_RUN:  # the native kernel averages four equal taps in pairs, rounding up and then down
        pairs = ((lines[:, ::2] + lines[:, 1::2]) / 2).op("Ceil")
        is_uniform = weights.reduce("Min", 1, keepdims=True) >= 0.25
        result = is_uniform.op("Where", pairs.reduce("Mean", 1).op("Floor"), result)
    return result, inside[:, 0]
