"""Synthetic frames, videos and JPEGs with known ground truth, and the sample clips."""

import itertools
import os
from pathlib import Path

import av
import numpy as np
from matplotlib import cbook
from PIL import Image
from skimage import data

import dffdm

SHARED = Path(os.environ.get("DFFDM_SHARED", Path(__file__).resolve().parents[2] / "shared"))
WIDTH, HEIGHT = 640, 480
ONE_PERSON_CLIPS = ("WolfgangLanger_Pexels.mp4", "book.mkv", "face_noface.mov")
SMILING_CLIP = "face_noface.mov"
MOVING_MOUTH_CLIPS = (SMILING_CLIP, "WolfgangLanger_Pexels.mp4")
JPEG_SIZES = {"2 MP": (1632, 1224), "12 MP": (4032, 3024)}
NOISE = np.random.default_rng(0).standard_normal(1 << 23, np.float32)


def read_clip(shared, name, frame_count=None):
    """Yield each frame's timestamp and RGB pixels."""
    with av.open(shared / "data/videos" / name) as file:
        for frame in itertools.islice(file.decode(video=0), frame_count):
            yield frame.time, frame.to_ndarray(format="rgb24")


def load_portraits(shared):
    """Yield two photos, a frame of each one-person clip, and three gray webcam images."""
    yield data.astronaut()
    yield np.asarray(Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)).convert("RGB"))
    for name in ONE_PERSON_CLIPS:
        yield next(read_clip(shared, name))[1]
    for file in sorted((shared / "data/bioid").glob("*.webp"))[::25]:
        yield np.asarray(Image.open(file).convert("RGB"))


def make_camera_frame(height, width):
    """A frame with one frontal face, whose size is about 0.4 of the short side."""
    scale = 290 / min(height, width)
    left = max(225 - width * scale / 2, 0)
    box = left, 0, min(left + width * scale, 512), min(height * scale, 512)
    return np.array(Image.fromarray(data.astronaut()).resize((width, height), Image.Resampling.BICUBIC, box))


def write_phone_jpegs(shared, directory, size, copy_count):
    """Eight WIDER photos, enlarged and with sensor noise to reach a phone's file size, `copy_count` times each."""
    noise = np.random.default_rng(0).integers(-5, 6, (*size[::-1], 1), np.int16)
    for index, file in enumerate(sorted((shared / "data/wider").rglob("*.jpg"))[::6][:8]):
        pixels = np.asarray(Image.open(file).convert("RGB").resize(size)) + noise
        exif = Image.Exif()
        exif[0x0112] = 6 if index % 2 else 1  # a phone stores portraits rotated
        stored = np.rot90(pixels.clip(0, 255).astype(np.uint8), index % 2)
        Image.fromarray(stored).save(directory / f"{index}.jpg", quality=92, exif=exif)
        for copy_index in range(1, copy_count):
            os.link(directory / f"{index}.jpg", directory / f"{index}-{copy_index}.jpg")


def detect_face_box(photo):
    return dffdm.detect(photo).largest.box.astype(float)


def center_face(photo, box, face_width, size=(WIDTH, HEIGHT)):
    """A gray image of `size` with the face in `box` at its center, scaled to `face_width`."""
    scale = face_width / (box[2] - box[0])
    scaled_size = [round(length * scale) for length in photo.shape[1::-1]]
    scaled = Image.fromarray(photo).resize(scaled_size, Image.Resampling.BICUBIC)
    canvas = Image.new("RGB", size, (110, 110, 110))
    canvas.paste(scaled, np.rint((size - (box[:2] + box[2:]) * scale) / 2).astype(int).tolist())
    return np.asarray(canvas)


def add_noise(frames, sigma):
    """Yield each frame with its own Gaussian sensor noise."""
    random, noise = np.random.default_rng(1), np.rint(NOISE * sigma).astype(np.int16)
    for frame in frames:
        start = random.integers(len(noise) - frame.size)
        yield (frame + noise[start : start + frame.size].reshape(frame.shape)).clip(0, 255).astype(np.uint8)


def make_pan(photo, box, face_width, speed=8):
    """Frames in which the face is static and then crosses the image, and the x of its center in each."""
    canvas = center_face(photo, box, face_width, (2 * WIDTH, HEIGHT))
    positions = np.arange(0.7 * face_width, WIDTH - 0.7 * face_width, speed).astype(int)
    positions = np.concatenate([np.full(15, positions[0]), positions])
    return [canvas[:, WIDTH - x : 2 * WIDTH - x] for x in positions], positions


def make_pair(left, right):
    """Two faces side by side. Each argument is a photo, the box of its face, and the face's output width."""
    return np.hstack([center_face(*half, (WIDTH // 2, HEIGHT)) for half in (left, right)])


def make_truncation(photo, box, frame_count=24):
    """The face moves out of the image until a fifth of it is visible."""
    canvas = center_face(photo, box, 220, (1280, 360))
    return add_noise((canvas[:, x : x + 640] for x in np.linspace(530, 706, frame_count, dtype=int)), 4)


def make_fade(photo, box, frame_count=24):
    """The brightness falls to a hundredth."""
    frame = center_face(photo, box, 220, (640, 360))
    return add_noise(((frame * gain).astype(np.uint8) for gain in np.geomspace(0.3, 0.01, frame_count)), 10)


def make_occlusion(photo, box, frame_count=24):
    """An occluder rises from the chin to the brow."""
    frame, rows = center_face(photo, box, 220, (640, 360)), np.arange(360)[:, None, None]
    color = np.array([60, 70, 90], np.uint8)
    return add_noise((np.where(rows < top, frame, color) for top in np.linspace(300, 100, frame_count)), 4)
