from dffdm._image.yuv import ImageView
from dffdm._utils.arrays import ImageArray

STANDARDIZATION_STEP: int
MATRIX_BITS: int
ROW_WHOLE: int
COLUMN_WHOLE: int
NOISE_FLOOR: float
RANGE_RATIO: float

def crop_square(pixels: ImageView, centre: complex, top: complex, side: int, isa: int, /) -> ImageArray: ...
def compute_standardization(pixels: ImageArray, /) -> tuple[tuple[float, float, float], float]: ...
def resize(
    pixels: ImageView, width: int, height: int, region: tuple[float, float, float, float], bounded: bool, isa: int, /
) -> ImageArray: ...
def warp(pixels: ImageView, centre: complex, step: complex, width: int, height: int, isa: int, /) -> ImageArray: ...
