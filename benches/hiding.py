"""Prints the recall and the false positives of `dffdm.hide_faces`."""

import io
import time
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from PIL import Image

import dffdm
from dffdm import datasets
from dffdm._utils.arrays import Array
from dffdm.hiding import hide_boxes

PHOTO_SIZE, COLUMNS, ROWS = (4032, 3024), 8, 5
FACE_HEIGHTS = (20, 60, 120)
MIN_COVERAGE = 0.9  # of a face's labelled box, by the opaque part of the masks
HEIGHT_RANGES = ((20, 30), (30, 60), (60, np.inf), (20, np.inf))


def compute_mask(boxes: Array, width: int, height: int) -> Array:
    """Whether each pixel is in the opaque part of a mask."""
    return hide_boxes(np.zeros((height, width), np.uint8), boxes, "solid") == 128


def find_masked_faces(mask: Array, boxes: Array) -> list[bool]:
    corners = boxes.round().clip(0).astype(int)
    return [mask[y1:y2, x1:x2].mean() >= MIN_COVERAGE for x1, y1, x2, y2 in corners]


def compose_gallery(portraits: Sequence[datasets.LabelledPicture], face_height: int) -> tuple[bytes, Array]:
    """A JPEG with the portraits in a grid, and the boxes of their faces."""
    photo, boxes = Image.new("RGB", PHOTO_SIZE, "gray"), []
    for index, portrait in enumerate(portraits):
        (box,) = portrait.faces
        scale = face_height / (box[3] - box[1])
        size = round(portrait.width * scale), round(portrait.height * scale)
        corner = index % COLUMNS * PHOTO_SIZE[0] // COLUMNS, index // COLUMNS * PHOTO_SIZE[1] // ROWS
        photo.paste(Image.fromarray(portrait.pixels()).resize(size, Image.Resampling.LANCZOS), corner)
        boxes.append(box * scale + np.tile(corner, 2))
    photo.save(file := io.BytesIO(), "JPEG", quality=92)
    return file.getvalue(), np.array(boxes)


def report_galleries(hider: dffdm.Hider, frames: Sequence[datasets.LabelledPicture]) -> None:
    full = (frame for frame in frames if frame.labels["slice"] == "full")
    portraits = [frame for frame in full if np.ptp(frame.faces[0, 1::2]) > 0.25 * max(frame.width, frame.height)]
    print(f"{COLUMNS * ROWS} portraits in a 12 MP JPEG")
    for face_height in FACE_HEIGHTS:
        jpeg, boxes = compose_gallery(portraits[: COLUMNS * ROWS], face_height)
        start = time.process_time()
        mask = compute_mask(hider.find(jpeg), *PHOTO_SIZE)
        seconds = time.process_time() - start
        print(f"  {face_height} px: {sum(find_masked_faces(mask, boxes))} masked, in {seconds:.1f} s of CPU time")


def report_recall(hider: dffdm.Hider, photos: Sequence[datasets.LabelledPicture]) -> None:
    is_masked, areas = [], []
    for photo in photos:
        mask = compute_mask(hider.find(photo.file), photo.width, photo.height)
        is_masked += find_masked_faces(mask, photo.faces)
        areas.append(mask.mean())
    heights = np.concatenate([photo.faces[:, 3] - photo.faces[:, 1] for photo in photos])
    print(f"{len(photos)} WIDER photos, of whose area {np.mean(areas):.1%} is masked")
    for min_height, max_height in HEIGHT_RANGES:
        selected = np.array(is_masked)[(heights >= min_height) & (heights < max_height)]
        print(f"  {min_height} to {max_height} px: {selected.sum()} of {len(selected)} masked, {selected.mean():.1%}")


def report_false_positives(hider: dffdm.Hider, frames: Sequence[datasets.LabelledPicture]) -> None:
    face_free = [frame for frame in frames if frame.labels["slice"] == "empty"]
    areas = np.array([compute_mask(hider.find(frame.file), frame.width, frame.height).mean() for frame in face_free])
    print(f"{len(areas)} face-free frames: {np.mean(areas > 0):.0%} get a mask, on {areas.mean():.1%} of the area")


@click.command(help=__doc__)
@click.argument("shared", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", default="front", help="A shipped model's name, or a path.")
def main(shared: Path, model: str) -> None:
    hider, frames = dffdm.Hider(model, device="cpu"), datasets.read(shared / "data/front")
    report_galleries(hider, frames)
    report_recall(hider, datasets.read(shared / "data/wider"))
    report_false_positives(hider, frames)


if __name__ == "__main__":
    main()
