"""Loads any accepted image as pixels, and wraps a camera's buffer without a copy."""

from dffdm._image.buffers import from_buffer
from dffdm._image.loading import ImageLike, load, size

__all__ = ["ImageLike", "from_buffer", "load", "size"]
