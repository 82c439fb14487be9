"""Decodes image files and PIL images, without changing Pillow's global state."""

import io
import os
import struct
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import IO, Any

from PIL import ExifTags, Image

from dffdm._image import colors, metadata
from dffdm._image.arrays import DecodedImage, check_size
from dffdm._image.jpeg import JpegFile
from dffdm._image.yuv import Orientation
from dffdm._utils import extras
from dffdm._utils.arrays import ImageArray
from dffdm.errors import DffdmError, ImageError

# Pillow's other formats start programs (EPS) or accept arbitrary bytes (TGA).
PLUGINS = ("Png", "WebP", "Bmp", "Gif", "Ppm", "Tiff", "Jpeg2K", "Avif")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
BIG_TIFF_VERSION = 43
APNG_DISPOSE_BACKGROUND = 1


def decode(source: Any, get_scale: Callable[[int, int], float] | None = None) -> DecodedImage:
    """Decode for detection. A JPEG is downscaled as far as `get_scale(width, height)` allows."""
    with _open_image(source) as image:
        if isinstance(image, JpegFile) and get_scale:
            orientation = _get_orientation(image)
            width, height = image.size[::-1] if orientation.transposed else image.size
            return DecodedImage(orientation.apply(image.decode_scaled(get_scale(width, height))), width, height)
        return _decode_with(colors.convert_to_rgb, image)


def decode_for_display(source: Any) -> DecodedImage:
    with _open_image(source) as image:
        return _decode_with(colors.convert_to_srgb, image)


def read_frames(source: Any) -> Generator[Any]:
    """Yield each page or frame as a source for `decode`, with Pillow's `info`. It is valid until the next."""
    with _open_image(source) as image:
        if isinstance(image, JpegFile):  # as files, since a JpegFile can be decoded at only one scale
            for data in [_rewind(image.fp).read(), *image.read_extra_views()]:
                yield _annotate(io.BytesIO(data), name=_get_name(source), info=image.info)
        else:
            for index in _list_frame_indices(image):
                image.seek(index)
                yield _annotate(image, name=_get_name(source))  # not `filename`, which Pillow would open again


def get_multiframe_format(source: Any) -> str | None:
    """The format of a file with several pages or frames; None for a single image."""
    with _open_image(source) as image:
        if isinstance(image, JpegFile):
            return "MPO" if image.read_extra_views() else None
        return image.format if len(_list_frame_indices(image)) > 1 else None


def read_size(source: Any) -> tuple[int, int]:
    with _open_image(source) as image:
        orientation = _get_orientation(image)
        left, top, right, bottom = image.info.get(metadata.CROP_KEY, (0, 0, *image.size))
    width, height = right - left, bottom - top
    return (height, width) if orientation.transposed else (width, height)


def copy_source(source: Any) -> Image.Image | IO[bytes]:
    with _translate_errors(source):
        if isinstance(source, Image.Image):
            return _annotate(source.copy(), tag_v2=dict(colors.get_tiff_tags(source)))
        return _annotate(io.BytesIO(_rewind(source).read()), name=_get_name(source))


@contextmanager
def _open_image(source: Any) -> Iterator[Image.Image]:
    """Open a path, bytes, file or PIL image. Any failure in the block becomes an ImageError."""
    with _translate_errors(source), ExitStack() as stack:
        if isinstance(source, Image.Image):
            image = source
        elif isinstance(source, str | os.PathLike):
            image = _open_file(stack.enter_context(open(source, "rb")))  # noqa: PTH123
        else:
            image = _open_file(io.BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else source)
        tags = colors.get_tiff_tags(image)
        # Most RAW formats are TIFFs, of which Pillow reads only the thumbnail.
        if ExifTags.Base.DNGVersion in tags or (ExifTags.Base.SubIFDs in tags and _is_auxiliary(tags)):
            raise ImageError("camera RAW files are not supported; export it as JPEG or TIFF")
        check_size(*image.size)
        if image is not source and _is_auxiliary(tags):
            image.seek(_list_frame_indices(image)[0])
            check_size(*image.size)
        elif image is not source and image.info.get("default_image"):
            # Dispose of it, or Pillow would blend the first frame over it.
            _annotate(image, dispose_op=APNG_DISPOSE_BACKGROUND, dispose_extent=(0, 0, *image.size)).seek(1)
        yield image


@contextmanager
def _translate_errors(source: Any) -> Iterator[None]:
    try:
        yield
    except (DffdmError, Image.DecompressionBombError) as error:
        raise ImageError(f"{_get_name(source)}: {error}") from None
    except MemoryError:
        raise ImageError(f"{_get_name(source)}: not enough memory to decode it") from None
    except Exception as error:  # decoders raise many undocumented types
        cause = getattr(error, "strerror", None) or f"damaged or cut off ({' '.join(str(error).split())})"
        raise ImageError(f"{_get_name(source)}: {cause}") from error


def _get_name(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)[:1000]
    name = getattr(source, "name", None) or getattr(source, "filename", None)
    return name if isinstance(name, str) else f"<{type(source).__name__}>"


def _annotate[T](target: T, **attributes: Any) -> T:
    vars(target).update(attributes)
    return target


def _rewind(file: Any) -> IO[bytes]:
    if isinstance(file, io.TextIOBase):
        raise ImageError('the file is open in text mode; open it with "rb"')
    if not hasattr(file, "read"):
        hint = " (OpenCV gives None when it cannot read a file or a camera)" if file is None else ""
        raise ImageError(f"not an image; give a path, bytes, a file, a PIL image or an array{hint}")
    if getattr(file, "closed", False):
        raise ImageError("the file is closed")
    try:
        file.seek(0)
    except AttributeError, OSError:  # a pipe or a network stream
        return io.BytesIO(file.read())
    return file


def _open_file(file: IO[bytes]) -> Image.Image:
    """`Image.open` would apply its global pixel limit, and report a damaged header as an unknown format."""
    file = _rewind(file)
    prefix = file.read(256)
    file.seek(0)
    if not prefix:
        raise ImageError("the file is empty")
    if prefix.startswith(b"\xff\xd8\xff"):
        return JpegFile(file)
    if prefix[4:8] == b"ftyp" and prefix[8:12] in HEIF_BRANDS and b"avif" not in prefix[: int.from_bytes(prefix[:4])]:
        return extras.import_optional("pillow_heif", "heic").HeifImageFile(file)
    for plugin in PLUGINS:
        reader = getattr(import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")
        _, accepts = Image.OPEN[reader.format]
        if accepts and accepts(prefix[:16]):
            image: Image.Image = reader(file)
            if plugin == "Png":
                image.info.update(metadata.read_png_info(file))
            elif plugin == "Avif":
                image.info.update(metadata.read_avif_info(file, *image.size))
            return image
    raise ImageError("not an image in a known format (JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP, GIF, PNM, JPEG 2000)")


def _get_orientation(image: Any) -> Orientation:
    """From EXIF only. Pillow falls back to XMP, which is often stale and which viewers ignore."""
    if image.format == "TIFF":  # Pillow applies the orientation when it loads one
        tag = ExifTags.Base.Orientation
        is_loaded = not image.tile  # `load` removes the tag from `tag_v2`, and cannot run twice
        if not is_loaded and tag not in image.tag_v2 and image.getexif().pop(tag, None):
            image._setup()  # recomputes the size
        return Orientation()
    if image.format == "PNG":
        image.load()  # its EXIF may follow the pixel data
    exif_holder = Image.Image()
    exif_holder.info = {key: image.info[key] for key in ("exif", "Raw profile type exif") if key in image.info}
    with suppress(SyntaxError, ValueError, TypeError, LookupError, struct.error, UserWarning):  # malformed EXIF
        code = exif_holder.getexif().get(ExifTags.Base.Orientation)
        return Orientation(code in (5, 6, 7, 8), code in (3, 4, 7, 8), code in (2, 3, 6, 7))
    return Orientation()


def _decode_with(convert: Callable[[Image.Image], ImageArray], image: Image.Image) -> DecodedImage:
    orientation = _get_orientation(image)
    if crop := image.info.get(metadata.CROP_KEY):
        image = image.crop(crop)
    pixels = orientation.apply(convert(image))
    return DecodedImage(pixels, pixels.shape[1], pixels.shape[0])


def _list_frame_indices(image: Any) -> list[int]:
    """Without an APNG's default image, or a TIFF's thumbnails and masks."""
    indices = range(int(getattr(image, "default_image", False)), getattr(image, "n_frames", 1))
    if image.format != "TIFF":
        return list(indices)
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    # Only the tags are read, since Pillow cannot seek to a mask.
    header = _rewind(image.fp).read(16)
    tags, pages = ImageFileDirectory_v2(header if BIG_TIFF_VERSION in header[2:4] else header[:8]), []
    for index in indices:
        image.fp.seek(tags.next)
        tags.load(image.fp)
        if not _is_auxiliary(tags):
            pages.append(index)
    return pages or [0]


def _is_auxiliary(tags: Mapping[int, Any]) -> bool:
    """Whether a TIFF page is a thumbnail or a mask."""
    return bool(tags.get(ExifTags.Base.NewSubfileType, 0) & 0b101)
