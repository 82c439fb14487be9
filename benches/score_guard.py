"""Scores `dffdm guard`'s state machine on 720p clips that are made from photos, and measures its CPU time.

    python benches/score_guard.py MODEL LFW [--people 60]

LFW has a directory of photos for each person. The owner is enrolled from two photos, and the clips show a third, which
sways slightly. The hand is drawn. A turn or a look down is a foreshortened photo, not a rotated head.
"""

import math
import time
from collections.abc import Iterator
from pathlib import Path

import av
import click
import numpy as np
from PIL import Image, ImageDraw
from score_recognition import get_subject

import dffdm
from dffdm._guard import Guard, GuardEvent
from dffdm._image import loading
from dffdm._utils import tables
from dffdm._utils.arrays import ImageArray
from dffdm.recognizer import FaceVerifier

FRAME_RATE, PHOTO_SIZE = 10, 560
HANDS = {"mouth": (0.1, 0.65, 0.9, 1.2), "cheek": (-0.1, 0.3, 0.42, 1.2), "brow": (0, -0.1, 1, 0.36)}  # in box sizes
# Each segment is a view and its seconds.
OWNER_CLIPS = {
    "turns": [("owner", 1), ("turned", 4), ("owner", 1)],
    "looks down": [("owner", 1), ("down", 4), ("owner", 1)],
    "is not detected for 4 s": [("owner", 1), ("nobody", 4), ("owner", 1)],
    **{f"covers {name}": [("owner", 1), (name, 4), ("owner", 1)] for name in HANDS},
    **{f"covers {name} at the start": [(name, 4), ("owner", 1)] for name in HANDS},
}
STRANGER_CLIPS = {
    "replaces the owner between two frames": [("owner", 1), ("stranger", 3)],
    "sits down after the owner": [("owner", 1), ("nobody", 1), ("stranger", 3)],
    "is there at the start": [("stranger", 3)],
}


def load_portrait(path: Path) -> Image.Image:
    """The photo with everything beside its subject's head painted over."""
    photo = Image.open(path).convert("RGB").resize((PHOTO_SIZE, PHOTO_SIZE), Image.Resampling.BICUBIC)
    portrait, head = Image.new("RGB", photo.size, "gray"), (140, 60, 420, 500)
    portrait.paste(photo.crop(head), head)
    return portrait


def draw_hand(portrait: Image.Image, region: tuple[float, ...]) -> Image.Image:
    face, covered = get_subject(dffdm.detect(portrait)), portrait.copy()
    left, top, right, bottom = np.tile(face.box[:2], 2) + np.tile(face.box[2:] - face.box[:2], 2) * region
    skin, width = np.median(face.crop(portrait), (0, 1)).astype(int), (right - left) / 4
    for x in left + width * np.arange(4):
        ImageDraw.Draw(covered).rounded_rectangle((x, top, x + width, bottom), 16, tuple(skin), tuple(skin // 2), 2)
    return covered


def render_views(owner: Image.Image, stranger: Image.Image) -> dict[str, ImageArray]:
    size, quad = owner.size, Image.Transform.QUAD
    views = {
        "owner": owner,
        "stranger": stranger,
        "nobody": Image.new("RGB", size, "gray"),
        "turned": owner.transform(size, quad, (-140, 60, -140, 500, 700, 660, 700, -100), fillcolor="gray"),
        "down": owner.transform(size, quad, (60, -140, -100, 700, 660, 700, 500, -140), fillcolor="gray"),
    } | {name: draw_hand(owner, region) for name, region in HANDS.items()}
    return {name: np.pad(view, ((100, 100), (380, 380), (0, 0)), constant_values=128) for name, view in views.items()}


def run_clip(guard: Guard, views: dict[str, ImageArray], segments: list[tuple[str, int]]) -> Iterator[GuardEvent]:
    names = [name for name, seconds in segments for _ in range(seconds * FRAME_RATE)]
    for index, name in enumerate(names):
        x, y = round(20 + 15 * math.sin(index / 5)), round(20 + 8 * math.cos(index / 3))
        yield from guard.update(views[name][y : y + 720, x : x + 1280], index / FRAME_RATE)


def measure_cpu_load(guard: Guard, view: ImageArray, seconds: int = 60) -> float:
    """The fraction of a core for a still scene with sensor noise, in YUV at 30 frames a second."""
    noise = np.random.default_rng(0).normal(0, 3, (7, 720, 1280, 1))
    noisy = (view[:720, :1280] + noise).clip(0, 255).astype(np.uint8)
    frames = [av.VideoFrame.from_ndarray(pixels).reformat(format="yuv420p") for pixels in noisy]
    start_time = time.process_time()
    for index in range(30 * seconds):
        guard.update(loading.as_image_view(frames[index % len(frames)])[0], index / 30)
    return (time.process_time() - start_time) / seconds


@click.command(help=__doc__)
@click.argument("model")
@click.argument("lfw", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--people", "person_count", default=60, help="How many owners to draw.")
def main(model: str, lfw: Path, person_count: int) -> None:
    recognizer, detector = dffdm.Recognizer(model), dffdm.Detector(details=True, device="cpu", threads=1)
    albums = [photos for person in sorted(lfw.iterdir()) if len(photos := sorted(person.glob("*.jpg"))) >= 3]
    order = np.random.default_rng(1).permutation(len(albums))
    false_alerts, latencies = dict.fromkeys(OWNER_CLIPS, 0), {name: [] for name in STRANGER_CLIPS}
    enrolled_count = 0
    for index in order[:person_count]:
        *photos, owner = map(load_portrait, albums[index][:3])
        try:
            verifier = FaceVerifier(recognizer, photos)
        except dffdm.ImageError:
            continue
        views = render_views(owner, load_portrait(albums[index - 1][0]))
        if len(detector.detect(views["owner"])) != 1:  # a second face would be a true onlooker
            continue
        enrolled_count += 1
        for name, segments in OWNER_CLIPS.items():
            events = run_clip(Guard(detector, verifier, {}), views, segments)
            false_alerts[name] += any(event.is_alert for event in events)
        for name, segments in STRANGER_CLIPS.items():
            arrival_time = sum(seconds for _, seconds in segments[:-1])
            events = run_clip(Guard(detector, verifier, {}), views, segments)
            latencies[name].append(next((e.time for e in events if e.state == "stranger"), math.inf) - arrival_time)

    rows = [["Clip", f"Result, of {enrolled_count}"]]
    rows += [[f"The owner {name}", f"{count} false alerts"] for name, count in false_alerts.items()]
    for name, values in latencies.items():
        timely_count = sum(0 <= value <= 2 for value in values)
        rows.append([f"A stranger {name}", f"{timely_count} within 2 s; median {np.median(values):.1f} s"])
    for name, view, enrolled in ("owner", "owner", verifier), ("presence", "owner", None), ("empty", "nobody", None):
        load = measure_cpu_load(Guard(detector, enrolled, {}), views[view])
        rows.append([f"Still scene: {name}", f"{load:.2%} of a core"])
    click.echo(tables.format_markdown_table(rows))


if __name__ == "__main__":
    main()
