"""Conversion to sRGB from H.273 codes or PNG's cHRM and gAMA, for which ImageCms cannot build a profile."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dffdm._utils.arrays import Array, ImageArray

# The xy chromaticities of white, red, green and blue, as in cHRM.
SRGB = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
PRIMARIES = {  # the other codes are rare or close to sRGB
    9: (0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),  # BT.2020
    12: (0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),  # Display P3
}
BRADFORD = np.array([(0.8951, 0.2664, -0.1614), (-0.7502, 1.7135, 0.0367), (0.0389, -0.0685, 1.0296)])
LINEAR, PQ, HLG = 8, 16, 18  # viewers treat the other transfer codes as sRGB
HDR_WHITE = 203  # nits, from BT.2408
KNEE = 0.75  # the fraction of white above which highlights are compressed
LEVELS = np.linspace(0, 1, 256)
SRGB_CURVE = np.where(LEVELS <= 0.04045, LEVELS / 12.92, ((LEVELS + 0.055) / 1.055) ** 2.4)
LUT_SIZE = 1 << 14
CHUNK_ROWS = 64


def convert_to_srgb(pixels: ImageArray, info: dict[Any, Any]) -> ImageArray:
    """Return `pixels` itself if `info` states sRGB or nothing."""
    primaries, curve = SRGB, SRGB_CURVE
    if nclx := info.get("nclx_profile"):
        primaries = PRIMARIES.get(nclx["color_primaries"], SRGB)
        curve = _compute_curve(nclx["transfer_characteristics"])
    elif "srgb" not in info:
        primaries = info.get("chromaticity", SRGB)
        if (gamma := info.get("gamma")) and abs(gamma - 1 / 2.2) >= 0.01:
            curve = LEVELS ** (1 / gamma)
    if np.allclose(primaries, SRGB, atol=0.005) and curve is SRGB_CURVE:
        return pixels
    try:
        matrix = np.linalg.solve(_compute_lms_matrix(SRGB), _compute_lms_matrix(primaries)).T.astype(np.float32)
    except np.linalg.LinAlgError:  # viewers ignore degenerate primaries too
        return pixels
    to_linear = (curve * LUT_SIZE).astype(np.float32)
    to_srgb = np.interp(np.linspace(0, 1, LUT_SIZE + 1), SRGB_CURVE, range(256)).round().astype(np.uint8)
    output = np.empty(pixels.shape, np.uint8)
    for top in range(0, len(pixels), CHUNK_ROWS):
        linear = to_linear[pixels[top : top + CHUNK_ROWS]] @ matrix
        output[top : top + CHUNK_ROWS] = to_srgb[(linear + 0.5).clip(0, LUT_SIZE).astype(np.uint16)]
    return output


def _compute_lms_matrix(primaries: Sequence[float]) -> Array:
    """Linear RGB to cone responses, normalized to the white point."""
    x, y = np.reshape(primaries, (4, 2)).T
    lms = BRADFORD @ (x, y, 1 - x - y)
    white, rgb = lms[:, 0], lms[:, 1:]
    return rgb * np.linalg.solve(rgb, white) / white[:, None]


def _compute_curve(transfer: int) -> Array:
    """The linear value of each 8-bit level. HDR is tone-mapped."""
    if transfer == PQ:
        root = LEVELS ** (1 / 78.84375)
        nits = 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.15930176)
    elif transfer == HLG:
        highlights = (np.exp((LEVELS - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(LEVELS <= 0.5, LEVELS**2 / 3, highlights) ** 1.2
    else:
        return LEVELS if transfer == LINEAR else SRGB_CURVE
    linear = nits / HDR_WHITE
    return np.where(linear < KNEE, linear, KNEE + (1 - KNEE) * np.tanh((linear - KNEE) / (1 - KNEE)))
