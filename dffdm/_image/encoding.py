"""Writes output images. Of the source's metadata, only frame timing and panorama projection are kept."""

from pathlib import Path
from typing import IO, Any

from PIL import Image
from PIL.ExifTags import Base as Tag

from dffdm._image.arrays import MAX_PIXELS
from dffdm._image.metadata import extract_projection
from dffdm.errors import ImageError

QUALITY = 92
TIFF, JPEG = (".tif", ".tiff"), (".jpg", ".jpeg")
STILL_SUFFIXES = (*JPEG, ".png", ".webp", ".bmp", *TIFF)
MULTIFRAME_SUFFIXES = {
    "GIF": (".gif",),
    "PNG": (".png", ".apng"),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "MPO": (".mpo", *JPEG),
}


def get_output_name(source: Path, multiframe_format: str | None = None) -> Path:
    """`source`, with a suffix appended if its own names a format that cannot hold the output."""
    suffixes = MULTIFRAME_SUFFIXES.get(multiframe_format, TIFF) if multiframe_format else STILL_SUFFIXES
    return source if source.suffix.lower() in suffixes else source.with_name(source.name + suffixes[0])


def _open_tiff_pages(file: IO[bytes]) -> Any:
    from PIL.TiffImagePlugin import AppendingTiffWriter  # slow to import, and most runs write no image

    class PageWriter(AppendingTiffWriter):
        def close(self) -> None:
            """`newFrame` finishes each page. The base method would seek in the closed file on garbage collection."""

    return PageWriter(file)


class ImageWriter:
    """Writes frames in the format that `suffix` names. TIFF pages are streamed; other frames are buffered."""

    def __init__(self, file: IO[bytes], suffix: str) -> None:
        self._file, self._format = file, Image.registered_extensions()[suffix.lower()]
        self._pages = _open_tiff_pages(file) if self._format == "TIFF" else None
        self._frames: list[Image.Image] = []
        self._timing: dict[str, Any] = {"duration": []}
        self._options: dict[str, Any] = {"quality": QUALITY}

    def add(self, frame: Image.Image, info: dict[Any, Any]) -> None:
        """`info` is that of the source frame, from `decoding.read_frames`."""
        xmp = extract_projection(info.get("xmp") or b"")
        if self._pages:
            # Uncompressed, a long scan would exceed TIFF's 4 GB.
            frame.save(self._pages, "TIFF", compression="tiff_lzw", tiffinfo={Tag.XMLPacket: xmp} if xmp else {})
            self._pages.newFrame()
            return
        if xmp:
            from PIL.PngImagePlugin import PngInfo

            self._options |= {"xmp": xmp, "pnginfo": PngInfo()}
            self._options["pnginfo"].add_itxt("XML:com.adobe.xmp", xmp)
        self._frames.append(frame)
        self._timing["duration"].append(info.get("duration", 0))
        if "loop" in info:
            self._timing["loop"] = info["loop"]
        if len(self._frames) * frame.width * frame.height > MAX_PIXELS:
            raise ImageError(f"its frames exceed {MAX_PIXELS // 10**6} megapixels in total; use dffdm track")

    def finish(self) -> None:
        if self._frames:
            first, *others = self._frames
            animation = {"save_all": True, "append_images": others, **self._timing} if others else {}
            format = "MPO" if others and self._format == "JPEG" else self._format
            try:
                first.save(self._file, format, **self._options, **animation)
            except ValueError as error:  # WebP's error for an oversized image; JPEG's is an OSError
                raise OSError(str(error)) from error
