"""Renders the front-camera dataset: crops and warps of photos, each with one annotated face or none.

    python tools/render_front_camera.py ANNOTATIONS FACE_FREE_LIST OUTPUT_DIRECTORY [--split dev]

ANNOTATIONS is a dataset in which every face is annotated, such as WIDER FACE's validation split. FACE_FREE_LIST is a
text file with the path of one image without faces on each line. A hash of its file name assigns each image to the split
"dev" or "other". The same inputs, in the same order, give the same frames.
"""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import click
import cv2
import numpy as np
from PIL import Image

from dffdm import datasets
from dffdm._image import loading
from dffdm._utils.arrays import Array, ImageArray
from dffdm._utils.outputs import check_output, create_output
from dffdm.datasets import LabelledPicture
from dffdm.errors import DffdmError

SPLITS = ("other", "dev")
FACE_SLICES = ("full", "partial", "close", "dim", "tilt", "far")
FRAMES_PER_SLICE = 180
EMPTY_FRAME_COUNT = 270  # a fifth of all frames, as in UMD-AA
PORTRAIT, LANDSCAPE, VGA = (360, 640), (640, 360), (640, 480)  # width and height
MIN_SOURCE_FACE_SIZE = 40
HEAVY_OCCLUSION = 2  # in WIDER FACE's "occlusion" attribute
MAX_UPSCALE = 3.5
# By slice: the range of the face's center as a fraction of the frame, and of the visible fraction of its box.
CENTER_RANGES = {"partial": (-0.05, 1.05), "close": (0.35, 0.65)}
VISIBLE_RANGES = {"partial": (0.5, 0.8), "close": (0.7, 1)}


class Frame(NamedTuple):
    slice: str
    source: Path
    pixels: ImageArray
    box: Array | None  # x1, y1, x2, y2, clipped to the frame


class View(NamedTuple):
    matrix: Array  # the 2x3 affine map from the photo to the frame
    size: Array  # the frame's width and height
    roll: float = 0  # radians


def get_split(file: Path) -> str:
    return SPLITS[zlib.crc32(b"front" + file.name.encode()) % 2]


def project_box(box: Array, view: View) -> tuple[Array, float]:
    """Return the bounds of the ellipse inscribed in `box`, warped and clipped, and the fraction that is visible."""
    x1, y1, x2, y2 = box.tolist()
    width, height = x2 - x1, y2 - y1
    center = view.matrix @ [x1 + width / 2, y1 + height / 2, 1]
    scale, cos, sin = np.hypot(*view.matrix[0, :2]), np.cos(view.roll), np.sin(view.roll)
    size = scale * np.array([np.hypot(width * cos, height * sin), np.hypot(width * sin, height * cos)])
    corners = np.r_[center - size / 2, center + size / 2]
    clipped = np.clip(corners, 0, np.tile(view.size, 2))
    return clipped, np.prod(clipped[2:] - clipped[:2]) / np.prod(corners[2:] - corners[:2])


def is_any_visible(boxes: Iterable[Array], view: View) -> bool:
    return any(project_box(box, view)[1] > 0 for box in boxes if (box[2:] > box[:2]).all())


def sample_face_view(
    rng: np.random.Generator, photo: LabelledPicture, face_index: int, slice_name: str
) -> tuple[View, Array] | None:
    """Return a random view of the face and its box there, or None if the view does not meet the slice's conditions."""
    x1, y1, x2, y2 = photo.boxes[face_index].tolist()
    width, height = x2 - x1, y2 - y1
    if slice_name == "far":
        size = np.array(VGA)
        scale = rng.uniform(56, 130) / height
    else:
        is_portrait = rng.random() < 0.7
        size = np.array(PORTRAIT if is_portrait else LANDSCAPE)
        if slice_name == "close":
            scale = rng.uniform(0.9, 1.25) * (360 / (width if is_portrait else height))
        else:
            scale = rng.uniform(175, 350 if is_portrait else 300) / max(width, height)
    if scale > MAX_UPSCALE:
        return None
    roll = np.radians(rng.choice([-1, 1]) * rng.uniform(20, 50) if slice_name == "tilt" else rng.normal(0, 4))
    linear = scale * np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]])
    center = rng.uniform(*CENTER_RANGES.get(slice_name, (0.1, 0.9)), 2) * size
    view = View(np.c_[linear, center - linear @ [x1 + width / 2, y1 + height / 2]], size, roll)

    frame_corners = np.array([[0, 0, size[0], size[0]], [0, size[1], 0, size[1]], [1] * 4])
    x, y = cv2.invertAffineTransform(view.matrix) @ frame_corners
    is_inside_photo = min(x.min(), y.min()) >= 0 and x.max() <= photo.width and y.max() <= photo.height
    if not is_inside_photo or is_any_visible(np.delete(photo.boxes, face_index, 0), view):
        return None
    box, visible_fraction = project_box(photo.boxes[face_index], view)
    low, high = VISIBLE_RANGES.get(slice_name, (0.98, 1))
    return (view, box) if low <= visible_fraction <= high + 1e-9 else None


def warp_photo(photo: ImageArray, view: View) -> ImageArray:
    linear, translation = view.matrix[:, :2], view.matrix[:, 2]
    if (scale := np.hypot(*linear[0])) < 1:
        photo = cv2.GaussianBlur(photo, (0, 0), 0.45 / scale)  # anti-aliasing
    matrix = np.c_[linear, translation + linear @ [0.5, 0.5] - 0.5]  # OpenCV's pixel centers are integers
    return cv2.warpAffine(photo, matrix, view.size.tolist(), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def simulate_low_light(rng: np.random.Generator, pixels: ImageArray) -> ImageArray:
    """Apply a tenth to a third of the brightness, a horizontal gradient, a color cast and sensor noise."""
    height, width = pixels.shape[:2]
    gradient = np.linspace(*rng.permutation([rng.uniform(0.4, 1), 1]), width)[None, :, None]
    noise = cv2.resize(rng.normal(0, rng.uniform(1, 3.5), (height // 2, width // 2, 3)), (width, height))
    gain, color_cast = rng.uniform(0.1, 0.33), rng.uniform(0.8, 1.1, 3)
    return (pixels * gain * gradient * color_cast + 3 + noise).clip(0, 255).astype(np.uint8)


def render_face_frames(rng: np.random.Generator, photos: Sequence[LabelledPicture], slice_name: str) -> Iterator[Frame]:
    """Try each usable face three times, in random order."""
    faces = [
        (photo, index)
        for photo in photos
        for index, (box, labels) in enumerate(zip(photo.boxes, photo.face_labels, strict=True))
        if not photo.ignore[index]
        and min(box[2:] - box[:2]) >= MIN_SOURCE_FACE_SIZE
        and labels.get("occlusion", 0) < HEAVY_OCCLUSION
    ]
    for index in np.concatenate([rng.permutation(len(faces)) for _ in range(3)]):
        photo, face_index = faces[index]
        attempts = (sample_face_view(rng, photo, face_index, slice_name) for _ in range(60))
        if sample := next(filter(None, attempts), None):
            view, box = sample
            pixels = warp_photo(photo.pixels(), view)
            yield Frame(slice_name, photo.file, simulate_low_light(rng, pixels) if slice_name == "dim" else pixels, box)


def render_empty_frames(
    rng: np.random.Generator, photos: Sequence[LabelledPicture], face_free: Sequence[Path], max_face_free: int
) -> Iterator[Frame]:
    """Crop face-free images first, and then the bodies and backgrounds beside annotated faces."""
    sources = [(face_free[index], np.empty((0, 4))) for index in rng.permutation(len(face_free))[:max_face_free]]
    sources += [(photos[index].file, photos[index].boxes) for index in rng.permutation(len(photos))]
    for file, boxes in sources:
        photo_size = np.array(loading.size(file))
        size = np.array(PORTRAIT if rng.random() < 0.6 else LANDSCAPE)
        for _ in range(30):
            scale = (size / photo_size).max() * rng.uniform(1, 2.2 if len(boxes) else 1.4)
            view = View(np.c_[np.eye(2) * scale, -rng.uniform(0, 1, 2) * (photo_size * scale - size)], size)
            if not is_any_visible(boxes, view):
                pixels = warp_photo(loading.load(file).pixels, view)
                yield Frame("empty", file, simulate_low_light(rng, pixels) if rng.random() < 1 / 6 else pixels, None)
                break


def render_frames(
    photos: Sequence[LabelledPicture],
    face_free: Sequence[Path],
    split: str = "dev",
    frames_per_slice: int = FRAMES_PER_SLICE,
    empty_count: int = EMPTY_FRAME_COUNT,
) -> Iterator[Frame]:
    """Render the images of `split`, whose name is also the seed. Too few images give fewer frames."""
    rng = np.random.default_rng(zlib.crc32(split.encode()))
    photos = [photo for photo in photos if get_split(photo.file) == split]
    face_free = [file for file in face_free if get_split(file) == split]
    for slice_name in FACE_SLICES:
        yield from islice(render_face_frames(rng, photos, slice_name), frames_per_slice)
    yield from islice(render_empty_frames(rng, photos, face_free, empty_count * 2 // 3), empty_count)


def write_frames(frames: Iterable[Frame], output_directory: Path, *, overwrite: bool = False) -> int:
    """Write frames/NNNN.webp and labels.jsonl, and return the frame count."""
    label_file = output_directory / "labels.jsonl"
    check_output(label_file, overwrite=overwrite)
    lines, sources = [], []
    for index, frame in enumerate(frames):
        name = f"frames/{index:04}.webp"
        with create_output(output_directory / name, overwrite=overwrite, sources=[frame.source]) as temporary:
            Image.fromarray(frame.pixels).save(temporary, quality=72)
        height, width = frame.pixels.shape[:2]
        record = {"file": name, "width": width, "height": height, "slice": frame.slice, "source": frame.source.name}
        faces = []
        if frame.box is not None:
            xywh = np.r_[frame.box[:2], frame.box[2:] - frame.box[:2]]
            faces.append({"box": xywh.round(1).tolist(), "landmarks": None, "ignore": False})
        lines.append(json.dumps(record | {"faces": faces}) + "\n")
        sources.append(frame.source)
    with create_output(label_file, overwrite=overwrite, sources=sources) as temporary:
        temporary.write_text("".join(lines), encoding="utf-8")
    return len(lines)


@click.command(help=__doc__)
@click.argument("annotations", type=click.Path(exists=True, path_type=Path))
@click.argument("face_free_list", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--split", type=click.Choice(SPLITS), default="dev", show_default=True)
@click.option("--overwrite", is_flag=True, help="Replace output files that exist.")
def main(annotations: Path, face_free_list: Path, output_directory: Path, split: str, overwrite: bool) -> None:
    face_free = [Path(line) for line in face_free_list.read_text(encoding="utf-8").splitlines() if line.strip()]
    try:
        frames = render_frames(datasets.read(annotations), face_free, split)
        frame_count = write_frames(frames, output_directory, overwrite=overwrite)
    except DffdmError as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"Wrote {frame_count} frames to {output_directory}")


if __name__ == "__main__":
    main()
