"""Names for the array types in signatures."""

from typing import Any

import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]
type FloatArray = np.ndarray[Any, np.dtype[np.float32]]
type ImageArray = np.ndarray[Any, np.dtype[np.uint8]]  # (height, width, 3) RGB, with any strides
