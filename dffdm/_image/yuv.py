"""Zero-copy views of YUV images, which resampling reads directly."""

from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from dffdm._engine import isa
from dffdm._native import image
from dffdm._utils.arrays import Array, ImageArray

# The luma coefficients Kr and Kb.
MATRICES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


class Matrix(NamedTuple):
    """YUV to RGB. All but `black` are fixed-point coefficients."""

    black: int
    gain: int
    v_to_r: int
    u_to_g: int
    v_to_g: int
    u_to_b: int


@cache
def get_matrix(name: str, full_range: bool) -> Matrix:
    if name not in MATRICES:
        raise ValueError(f"matrix must be one of {', '.join(MATRICES)}, not {name!r}")
    kr, kb = MATRICES[name]
    kg = 1 - kr - kb
    black, gain, chroma_gain = (0, 1, 2) if full_range else (16, 255 / 219, 255 / 112)
    v_to_r, u_to_b = chroma_gain * (1 - kr), chroma_gain * (1 - kb)
    coefficients = gain, v_to_r, -u_to_b * kb / kg, -v_to_r * kr / kg, u_to_b
    return Matrix(black, *(round(value * 2**image.MATRIX_BITS) for value in coefficients))


class Orientation(NamedTuple):
    """The operations that make a stored image upright, in order."""

    transposed: bool = False
    upside_down: bool = False
    mirrored: bool = False

    def apply(self, stored: Array) -> Array:
        view = stored.swapaxes(0, 1) if self.transposed else stored
        return view[:: -1 if self.upside_down else 1, :: -1 if self.mirrored else 1]


class YuvImage(NamedTuple):
    """Views of the stored planes; chroma may be subsampled by 2. `numpy.asarray` converts to RGB.

    The native code reads the fields by position.
    """

    luma: Array
    u: Array
    v: Array
    matrix: Matrix
    width: int  # as displayed, after orientation and pixel aspect ratio
    height: int
    orientation: Orientation = Orientation()

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 3

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> ImageArray:
        return image.resize(self, self.width, self.height, (0, 0, self.width, self.height), False, isa.get_isa_index())

    def copy(self) -> Self:
        return self._replace(luma=self.luma.copy(), u=self.u.copy(), v=self.v.copy())

    def crop(self, left: int, top: int, width: int, height: int) -> Self:
        """Crop in stored coordinates."""
        shift_y, shift_x = self.u.shape[0] < self.luma.shape[0], self.u.shape[1] < self.luma.shape[1]
        row_count, column_count = (height + shift_y) >> shift_y, (width + shift_x) >> shift_x
        row, column = top >> shift_y, left >> shift_x
        chroma = np.s_[row : row + row_count, column : column + column_count]
        luma = self.luma[top : top + height, left : left + width]
        return self._replace(luma=luma, u=self.u[chroma], v=self.v[chroma], width=width, height=height)

    def to_grayscale(self) -> Array:
        """Full-range upright luma, without aspect ratio correction."""
        levels = (np.arange(256) - self.matrix.black) * self.matrix.gain / 2**image.MATRIX_BITS
        return self.orientation.apply(levels.round().clip(0, 255).astype(np.uint8).take(self.luma))


type ImageView = ImageArray | YuvImage


def rotate_90(pixels: ImageView, count: int) -> ImageView:
    """As `numpy.rot90`, with no copy."""
    if not isinstance(pixels, YuvImage):
        return np.rot90(pixels, count)
    for _ in range(count % 4):
        transposed, upside_down, mirrored = pixels.orientation
        orientation = Orientation(not transposed, not mirrored, upside_down)
        pixels = pixels._replace(width=pixels.height, height=pixels.width, orientation=orientation)
    return pixels
