"""A NumPy reference for the native YUV resize."""

import numpy as np

from dffdm._image import resampling
from dffdm._image.resampling import Region
from dffdm._image.yuv import Matrix, YuvImage
from dffdm._native.image import MATRIX_BITS
from dffdm._utils.arrays import ImageArray


def resize(planes: YuvImage, width: int, height: int, region: Region, bounded: bool) -> ImageArray:
    """For a region inside the image. With `bounded`, the native version reads only two rows of subsampled chroma."""
    transposed, upside_down, mirrored = planes.orientation
    left, top, right, bottom = region
    xs = np.array((planes.width - right, planes.width - left) if mirrored else (left, right), float)
    ys = np.array((planes.height - bottom, planes.height - top) if upside_down else (top, bottom), float)
    display_size = planes.width, planes.height
    if transposed:
        xs, ys, width, height, display_size = ys, xs, height, width, display_size[::-1]
    xs *= planes.luma.shape[1] / display_size[0]
    ys *= planes.luma.shape[0] / display_size[1]
    resized = resampling.resize(upsample_chroma(planes), width, height, (xs[0], ys[0], xs[1], ys[1]), bounded)
    return planes.orientation.apply(to_rgb(resized, planes.matrix))


def upsample_chroma(planes: YuvImage) -> ImageArray:
    """(H, W, 3) YUV, with nearest-neighbor chroma."""
    lengths = zip(planes.luma.shape, planes.u.shape, strict=True)
    indices = np.ix_(*(np.arange(pixels) >> (samples < pixels) for pixels, samples in lengths))
    return np.dstack([planes.luma, planes.u[indices], planes.v[indices]])


def to_rgb(yuv: ImageArray, matrix: Matrix) -> ImageArray:
    u_row, v_row = (0, matrix.u_to_g, matrix.u_to_b), (matrix.v_to_r, matrix.v_to_g, 0)
    sums = (yuv - np.array((matrix.black, 128, 128))) @ np.array([(matrix.gain,) * 3, u_row, v_row])
    return ((sums + 2 ** (MATRIX_BITS - 1)) >> MATRIX_BITS).clip(0, 255).astype(np.uint8)
