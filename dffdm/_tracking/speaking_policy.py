"""The target policy that prefers a moving mouth.

Ten times a second, a patch of each face's mouth and one of its nose are compared with their previous samples, after
compensating for head motion and illumination. The nose is rigid, so its residual estimates the noise.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dffdm._image.resampling import resize
from dffdm._image.yuv import ImageView
from dffdm._native.tracks import Track
from dffdm._tracking.target_selector import select_largest
from dffdm._utils.arrays import Array

INTERVAL = 0.09  # seconds; three frames at 30 a second, and about half a syllable
ACTIVITY_RATE = 0.2  # the weight of the newest sample
MIN_ACTIVITY = 0.006  # a moving mouth's residual, over its brightness
ACTIVITY_MARGIN = 2.0  # how much more active than the target a candidate must be
SILENCE_TIMEOUT = 4.0  # seconds until the largest face is preferred again
MAX_FACES = 6  # the largest; other mouths are too small to measure
NOISE_MARGIN = 1.5
BRIGHTNESS_OFFSET = 8  # gray levels, since the brightness may be 0

CELL_SIZE = 0.037  # of the face size
COLUMNS, ROWS = 14, 10  # the cells that are compared
SEARCH_RADIUS = 2  # cells of landmark error that block matching corrects
# Patches are sampled at half cells, since a larger misalignment of sharp teeth would count as motion.
WIDTH, HEIGHT = (2 * (size + 2 * SEARCH_RADIUS) - 1 for size in (COLUMNS, ROWS))
_SPANS = sliding_window_view(np.arange(HEIGHT * WIDTH).reshape(HEIGHT, WIDTH), (2 * ROWS - 1, 2 * COLUMNS - 1))
WINDOWS = _SPANS[..., ::2, ::2].reshape(-1, ROWS * COLUMNS)  # the cells' flat indices, for each shift
SPARSE_WINDOWS = WINDOWS[:, ::3].copy()  # enough for block matching
BLUR_KERNEL = np.array([1, 1, 2, 2, 1, 1]) / 8
Y, X = np.indices((ROWS - 2, COLUMNS - 2), np.float32)
RIDGE = 0.01 * np.eye(6)  # so that a flat patch has a solution


def _make_blur_matrix(length: int) -> Array:
    """(length, length + 5)."""
    return np.array([np.convolve(row, BLUR_KERNEL) for row in np.eye(length)], np.float32)


BLUR_Y, BLUR_X = _make_blur_matrix(HEIGHT), _make_blur_matrix(WIDTH).T


class SpeakingPolicy:
    """Prefers the most active mouth, also through short pauses; in silence, the largest face."""

    def __init__(self) -> None:
        self._next_sample = 0.0
        self._patches: dict[Track, Array] = {}
        self._activity: dict[Track, float] = {}
        self._last_active: dict[Track, float] = {}

    def update(self, pixels: ImageView, visible: list[Track], now: float) -> None:
        if now < self._next_sample:
            return
        self._next_sample = now + INTERVAL
        sampled = sorted(visible, key=lambda track: -track.size)[:MAX_FACES] if len(visible) > 1 else []
        previous, self._patches = self._patches, {track: _extract_patches(pixels, track) for track in sampled}
        pairs = {track: (previous[track], self._patches[track]) for track in sampled if track in previous}
        motions = _measure_mouth_motion(np.array(list(pairs.values()))) if pairs else []
        self._activity = {
            track: (1 - ACTIVITY_RATE) * self._activity.get(track, 0) + ACTIVITY_RATE * motion
            for track, motion in zip(pairs, motions, strict=True)
        }
        self._last_active = {track: time for track, time in self._last_active.items() if now - time < SILENCE_TIMEOUT}
        self._last_active |= {track: now for track in pairs if self._activity[track] > MIN_ACTIVITY}

    def __call__(self, target: Track, visible: list[Track]) -> Track:
        candidate = max(visible, key=lambda track: self._activity.get(track, 0))
        if self._activity.get(candidate, 0) > max(MIN_ACTIVITY, ACTIVITY_MARGIN * self._activity.get(target, 0)):
            return candidate
        return target if target in self._last_active else select_largest(target, visible)


def _extract_patches(pixels: ImageView, track: Track) -> Array:
    """The green channel of the mouth and of the nose, padded for block matching and the blur."""
    center, half_size, *landmarks = track.points
    mouth = (landmarks[3] + landmarks[4]) / 2 if landmarks else center + 0.5j * half_size.imag
    eyes = (landmarks[0] + landmarks[1]) / 2 if landmarks else center - 0.2j * half_size.imag
    unit = max(pixels.shape[:2])
    columns, rows = len(BLUR_X), BLUR_Y.shape[1]
    half_patch = complex(columns, rows) / 4 * CELL_SIZE * track.size
    patches = np.empty((2, rows, columns), np.float32)
    for index, fraction in enumerate((1.1, 0.35)):  # of the way from the eyes to the mouth
        patch_center = eyes + fraction * (mouth - eyes)
        low, high = (patch_center - half_patch) * unit, (patch_center + half_patch) * unit
        patches[index] = resize(pixels, columns, rows, (low.real, low.imag, high.real, high.imag))[..., 1]
    return patches


def _measure_mouth_motion(patches: Array) -> list[float]:
    """How much each mouth's residual exceeds its nose's, over their brightness. The axes are face, time, part, y, x."""
    before, after = (BLUR_Y @ patches @ BLUR_X).swapaxes(0, 1).reshape(2, 2 * len(patches), -1)
    before = before.take(WINDOWS[len(WINDOWS) // 2], 1)
    errors = after.take(SPARSE_WINDOWS, 1) - before[:, None, ::3]
    best_shifts = np.einsum("psc,psc->ps", errors, errors).argmin(1)
    after = np.take_along_axis(after, WINDOWS[best_shifts], 1)
    residuals = _compute_residuals(before.reshape(-1, ROWS, COLUMNS), after.reshape(-1, ROWS, COLUMNS))
    mouths, noses = residuals.reshape(-1, 2).T
    brightness = before.reshape(len(patches), -1).mean(1) + BRIGHTNESS_OFFSET
    return (np.sqrt(np.maximum(mouths - NOISE_MARGIN * noses, 0)) / brightness).tolist()


def _compute_residuals(before: Array, after: Array) -> Array:
    """Each patch's mean squared difference, after a least-squares fit of shift, rotation, scale, gain and offset."""
    total = before + after
    dx, dy = total[:, 1:-1, 2:] - total[:, 1:-1, :-2], total[:, 2:, 1:-1] - total[:, :-2, 1:-1]
    intensity = total[:, 1:-1, 1:-1]
    basis = np.stack([dx, dy, Y * dx - X * dy, X * dx + Y * dy, intensity, np.ones_like(intensity)], 1)
    basis = basis.reshape(len(total), 6, -1).astype(float)
    difference = (after - before)[:, 1:-1, 1:-1].reshape(len(total), -1, 1)
    weights = np.linalg.solve(basis @ basis.mT + RIDGE, basis @ difference)
    return np.square(difference - basis.mT @ weights).mean((1, 2))
