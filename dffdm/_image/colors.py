"""Converts a PIL image of any mode to uint8 RGB, composited over white."""

import io
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from dffdm._image import color_spaces
from dffdm._image.arrays import as_rgb
from dffdm._utils.arrays import Array, ImageArray
from dffdm.errors import ImageError

WHITE_IS_ZERO = 0


def get_tiff_tags(image: Image.Image) -> Any:
    return getattr(image, "tag_v2", {})


def convert_to_rgb(image: Image.Image) -> ImageArray:
    """For detection: color profiles are ignored, and 10-bit data in a 16-bit file is brightened."""
    image.load()
    if image.mode.startswith(("I", "F")):
        return as_rgb(_read_deep_gray(image))
    is_opaque = image.mode == "RGBA" and image.getchannel("A").getextrema() == (255, 255)  # as most screenshots are
    if image.has_transparency_data and not is_opaque:
        layer, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    elif image.mode not in ("RGB", "RGBX", "L"):
        image = image.convert("L" if image.mode == "1" else "RGB")  # a bilevel scan may be large
    return as_rgb(np.asarray(image))


def convert_to_srgb(image: Image.Image) -> ImageArray:
    """For display: the colors that a viewer shows."""
    image.load()
    info = image.info
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        bit_depth = get_tiff_tags(image).get(ExifTags.Base.BitsPerSample, (16,))[0]
        image = Image.fromarray((_read_deep_gray(image) >> bit_depth - 8).astype(np.uint8))
    if not (profile := info.get("icc_profile")):
        return color_spaces.convert_to_srgb(convert_to_rgb(image), info)
    from PIL import ImageCms

    if image.mode != "CMYK":
        image = Image.fromarray(convert_to_rgb(image)).convert("L" if image.mode in ("L", "LA") else "RGB")
    with suppress(ImageCms.PyCMSError):  # viewers ignore an invalid profile too
        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    return convert_to_rgb(image)


def _read_deep_gray(image: Image.Image) -> Array:
    """Pillow neither scales nor inverts gray values of more than 8 bits."""
    values, white = np.asarray(image), 1
    if image.mode != "F":
        if values.min() < 0 or values.max() > 65535:
            raise ImageError("its values are signed or 32-bit, with no known range; save it with 8 or 16 bits")
        values, white = values.astype(np.uint16, copy=False), 65535
    if get_tiff_tags(image).get(ExifTags.Base.PhotometricInterpretation) == WHITE_IS_ZERO:
        values = white - values
    if "transparency" in image.info:
        values = np.where(values == image.info["transparency"], white, values)
    return values
