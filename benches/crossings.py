"""Prints the rate of wrong ids after synthetic crossings: python benches/crossings.py [FIRST_SEED COUNT [SHARED]]

Two different portraits pass each other, and one is occluded. With SHARED there are eight portraits, not two.
Seeds under 1000 were used for development.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import scenes
from PIL import Image, ImageDraw

import dffdm

WIDTH, HEIGHT, FRAME_RATE = 384, 216, 30
# The range of the relative speed, in face widths a second, and whether the motion is ambiguous.
SCENARIOS = {
    "slow": ((1.2, 2.5), False),
    "medium": ((2.5, 6), False),
    "fast": ((6, 16), False),
    "ambiguous": ((3, 24), True),
}
START_DISTANCE = 2.6  # face widths


def make_sprite(photo, box, face_width):
    """An RGBA head with the face at its center."""
    size = round(1.5 * face_width), round(2 * face_width)
    sprite = Image.fromarray(scenes.center_face(photo, box, face_width, size))
    alpha = Image.new("L", size)
    ImageDraw.Draw(alpha).ellipse((0, 0, *size), fill=255)
    sprite.putalpha(alpha)
    return sprite


def make_crossing(portraits, speed_range, is_ambiguous, seed):
    """Yields each frame, and the true centers of the rear and the front face.

    In an ambiguous crossing the faces have one size and height, stop while aligned, and then may turn back.
    """
    random = np.random.default_rng(seed)
    front_width = random.uniform(44, 56)
    widths = front_width * random.uniform(1 if is_ambiguous else 0.75, 1), front_width
    indices = random.choice(len(portraits), 2, replace=False)
    sprites = [make_sprite(*portraits[index], width) for index, width in zip(indices, widths, strict=True)]
    step = random.uniform(*speed_range) * front_width / FRAME_RATE
    rear_fraction = random.choice([0, 1, 0.5, random.uniform()])  # of the relative motion; one person may stand still
    directions = np.array([rear_fraction, rear_fraction - 1]) * random.choice([-1, 1])
    heights = HEIGHT / 2 + random.uniform(-0.15, 0.15, 2) * (0 if is_ambiguous else front_width)
    phases, background = random.uniform(0, 2 * np.pi, 2), tuple(random.integers(60, 180, 3).tolist())
    noise = random.normal(0, 3, (2 * HEIGHT, WIDTH, 3)).round().astype(np.int16)
    limit = START_DISTANCE * front_width
    offsets = np.r_[np.full(5, -limit), np.arange(-limit, limit, step), np.full(5, limit)]
    if is_ambiguous:
        approach = offsets[offsets < 0]
        offsets = np.r_[approach, np.zeros(4), approach[::-1] * random.choice([-1, 1])]
    for index, offset in enumerate(offsets):
        gait = 0.04 * front_width * np.abs(directions) * np.sin(phases + 4 * np.pi * index / FRAME_RATE)
        centers = np.column_stack([WIDTH / 2 + offset * directions + gait, heights + gait])
        frame = Image.new("RGB", (WIDTH, HEIGHT), background)
        for sprite, center in zip(sprites, centers, strict=True):
            frame.paste(sprite, np.rint(center - np.divide(sprite.size, 2)).astype(int).tolist(), sprite)
        yield (frame + noise[random.integers(HEIGHT) :][:HEIGHT]).clip(0, 255).astype(np.uint8), centers


def find_ids(scene, centers):
    """The id of the face at each center, or None."""
    boxes = scene.faces.boxes
    contains = ((boxes[:, :2] < centers[:, None]) & (centers[:, None] < boxes[:, 2:])).all(2)
    return [int(scene.faces.ids[row][0]) if row.any() else None for row in contains]


def has_wrong_id(detector, crossing):
    """Whether either person's id at the end differs from that before the crossing."""
    tracker = dffdm.Tracker(detector)
    ids = [
        find_ids(tracker.update(frame, index / FRAME_RATE), centers) for index, (frame, centers) in enumerate(crossing)
    ]
    return None in ids[4] or ids[4] != ids[-1]


def print_report(first_seed, count, shared):
    photos = scenes.load_portraits(shared) if shared else itertools.islice(scenes.load_portraits(None), 2)
    portraits = [(photo, scenes.detect_face_box(photo)) for photo in photos]
    for details in False, True:
        detector = dffdm.Detector(device="cpu", details=details)
        for name, scenario in SCENARIOS.items():
            seeds = range(first_seed, first_seed + count)
            failed = [seed for seed in seeds if has_wrong_id(detector, make_crossing(portraits, *scenario, seed))]
            print(f"{details=}, {name}: wrong ids in {len(failed)} of {count} ({len(failed) / count:.0%})", *failed)


if __name__ == "__main__":
    first_seed, count = map(int, sys.argv[1:3] or (1000, 40))
    print_report(first_seed, count, Path(sys.argv[3]) if sys.argv[3:] else None)
