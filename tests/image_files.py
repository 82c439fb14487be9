"""Encodes image files in memory, and compares decoded pixels."""

import io
import struct

import numpy as np
import pillow_heif
from PIL import Image


def encode_image(pixels, format="PNG", mode=None, **options):
    image, file = Image.fromarray(pixels), io.BytesIO()
    image = image.convert(mode) if mode else image
    if format == "HEIF":
        pillow_heif.from_pillow(image).save(file, quality=90)
    else:
        image.save(file, format, **options)
    return file.getvalue()


def make_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def make_jpeg_with_size(width, height):
    data = bytearray(encode_image(np.zeros((16, 16), np.uint8), "JPEG"))
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, height, width)
    return bytes(data)


def compute_mean_error(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()
