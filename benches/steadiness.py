"""Prints the tracker's jitter, lag and id metrics, beside YuNet: python benches/steadiness.py SHARED

benches/test_video.py asserts the targets for these metrics.
"""

import itertools
import sys
from pathlib import Path

import baselines
import numpy as np
import scenes

import dffdm
from dffdm._geometry.boxes import from_xywh

FACE_WIDTHS = (64, 120, 240)
NOISES = (2, 8)
DEGRADATIONS = (scenes.make_truncation, scenes.make_fade, scenes.make_occlusion)
IDLE_RATE = 4


def load_photos(shared):
    return [(photo, scenes.detect_face_box(photo)) for photo in scenes.load_portraits(shared)]


def find_nearest_box(boxes, x):
    """The box nearest to the face, which is at half the height."""
    if not len(boxes):
        return np.full(4, np.nan)
    return boxes[np.abs((boxes[:, :2] + boxes[:, 2:]) / 2 - (x, scenes.HEIGHT / 2)).sum(1).argmin()]


def measure_jitter(photos, make_detector, face_width, noise, frame_count=100):
    """For each photo, the standard deviation of the box's sides in pixels: tracked, untracked, and YuNet's.

    YuNet runs on the frame resized to 160 px and to 320 px, and the steadier of the two counts.
    """
    detector, yunets = dffdm.Detector(), [make_detector("yunet_n", size) for size in (160, 320)]
    results = []
    for photo, box in photos:
        tracker, boxes = dffdm.Tracker(detector), []
        for frame in scenes.add_noise([scenes.center_face(photo, box, face_width)] * frame_count, noise):
            detections = [tracker.update(frame).faces.boxes, detector.detect(frame).boxes]
            detections += [from_xywh(yunet(frame)) for yunet in yunets]
            boxes.append([find_nearest_box(rows, scenes.WIDTH / 2) for rows in detections])
        deviations = np.ma.masked_invalid(boxes).std(0).mean(1).filled(np.inf)
        results.append([*deviations[:2], deviations[2:].min()])
    return np.array(results)


def measure_point_jitter(photos, face_width, noise, frame_count=45):
    """For each photo, the mean standard deviation of the points in pixels: tracked, untracked, and MediaPipe's."""
    detector, mediapipe, results = dffdm.Detector(details=True), baselines.make_estimator("mediapipe"), []
    for photo, box in photos:
        tracker, points = dffdm.Tracker(detector), []
        for frame in scenes.add_noise([scenes.center_face(photo, box, face_width)] * frame_count, noise):
            face = detector.detect(frame).largest
            row = np.r_[face.box[:2], face.box[2:] - face.box[:2], face.score, face.landmarks.ravel()]
            points.append([tracker.update(frame).target.points, face.points, mediapipe(frame, row).points])
        results.append(np.std(points, 0).mean((1, 2)))
    return np.array(results)


def measure_lag(photos, face_width):
    """For each photo, in face widths: how far the box trails the detector's, on average and in the worst frame."""
    detector, results = dffdm.Detector(), []
    for photo, box in photos:
        tracker, offsets = dffdm.Tracker(detector), []
        frames, positions = scenes.make_pan(photo, box, face_width)
        for index, (frame, x) in enumerate(zip(scenes.add_noise(frames, 5), positions, strict=True)):
            detections = tracker.update(frame, index / 30).faces, detector.detect(frame)
            offsets.append([find_nearest_box(faces.unclipped_boxes, x)[::2].mean() - x for faces in detections])
        tracked, raw = np.array(offsets)[positions > positions[0]].T / face_width
        results.append([np.nanmean(raw - tracked), np.nanmax(raw - tracked)])
    return np.array(results)


def count_target_changes(photos):
    """For each pair of photos, while the faces' widths swing 8% either way, in opposite phase."""
    changes = []
    for (left, left_box), (right, right_box) in itertools.pairwise(photos):
        changes_of_width = 0.08 * np.sin(np.linspace(0, 2 * np.pi, 30, endpoint=False))
        frames = [
            scenes.make_pair((left, left_box, 130 * (1 + s)), (right, right_box, 130 * (1 - s)))
            for s in changes_of_width
        ]
        tracker = dffdm.Tracker()
        results = [tracker.update(frame, index / 15) for index, frame in enumerate(scenes.add_noise(frames * 3, 5))]
        changes.append(sum(event.kind == "target" for scene in results[1:] for event in scene.events))
    return changes


def track_frames(frames, detector=None, **settings):
    tracker = dffdm.Tracker(detector, **settings)
    return [tracker.update(frame, time) for time, frame in frames]


def collect_ids(results):
    return sorted({face.id for scene in results for face in scene.faces})


def measure_speaker_fraction(shared, name, noise):
    """The fraction of frames after the first second in which a clip, not a larger frozen frame, is the target."""
    times, frames = zip(*scenes.read_clip(shared, name, 72 if name == scenes.SMILING_CLIP else 240), strict=True)
    frozen = frames[len(frames) // 2 if name == scenes.SMILING_CLIP else 0]
    box = scenes.detect_face_box(frozen)
    pairs = (scenes.make_pair((frozen, box, 170), (frame, box, 120)) for frame in frames)
    results = track_frames(zip(times, scenes.add_noise(pairs, noise), strict=True), policy="speaking")
    return np.mean([scene.gaze[0] > 0 for time, scene in zip(times, results, strict=True) if time - times[0] > 1])


def add_timestamps(frames):
    return zip(itertools.count(0, 1 / 30), frames)


def measure_checked_fraction(frames):
    return np.mean([scene.checked for scene in track_frames(frames, idle_rate=IDLE_RATE)])


def measure_tracked_fraction(photos, degrade, detector):
    """The fraction of frames with a face, while `degrade` progressively degrades it."""
    runs = (track_frames(add_timestamps(degrade(*photo)), detector) for photo in photos)
    return np.mean([bool(scene.faces) for results in runs for scene in results])


def print_report(shared):
    photos = load_photos(shared)
    print("Jitter in px, and tracked over YuNet's (target: 0.33)")
    for face_width, noise in itertools.product(FACE_WIDTHS, NOISES):
        deviations = measure_jitter(photos, baselines.make_detector, face_width, noise)
        (tracked, untracked, yunet), worst = deviations.mean(0), (deviations[:, 0] / deviations[:, 2]).max()
        print(
            f"  face {face_width}, noise {noise}: tracked {tracked:.3f}, untracked {untracked:.3f}, YuNet {yunet:.3f};"
            f" ratio {tracked / yunet:.2f}, worst photo {worst:.2f}"
        )
    print("Jitter of the points in px, and tracked over MediaPipe's (target: 0.33)")
    for face_width, noise in itertools.product(FACE_WIDTHS[1:], NOISES):
        tracked, untracked, mediapipe = measure_point_jitter(photos, face_width, noise).mean(0)
        print(
            f"  face {face_width}, noise {noise}: tracked {tracked:.3f}, untracked {untracked:.3f},"
            f" MediaPipe {mediapipe:.3f}; ratio {tracked / mediapipe:.2f}"
        )
    print("Lag in a pan of 8 px a frame, in face widths, for the worst photo (target: 0.05)")
    for face_width in FACE_WIDTHS:
        mean, worst = measure_lag(photos, face_width).max(0)
        print(f"  face {face_width}: mean {mean:.3f}, worst frame {worst:.3f}")
    print("Changes of target for each pair of faces (target: none):", count_target_changes(photos))
    print(
        "Ids (target: one):",
        {name: collect_ids(track_frames(scenes.read_clip(shared, name))) for name in scenes.ONE_PERSON_CLIPS},
    )
    print("Frames in which a clip is the target beside a larger frozen frame of it, by noise")
    for name in scenes.MOVING_MOUTH_CLIPS:
        print(f"  {name}:", {noise: f"{measure_speaker_fraction(shared, name, noise):.0%}" for noise in NOISES})
    print(f"Frames that idle_rate={IDLE_RATE} gives to the detector")
    for noise in NOISES:
        still = scenes.add_noise([scenes.center_face(*photos[0], 120)] * 300, noise)
        print(f"  a still scene, noise {noise}: {measure_checked_fraction(add_timestamps(still)):.0%}")
    for name in scenes.ONE_PERSON_CLIPS:
        print(f"  {name}: {measure_checked_fraction(scenes.read_clip(shared, name)):.0%}")
    print("Frames in which a face is kept while it is degraded")
    for model, fallback in itertools.product(("front", "hog"), (None, "alexnet")):
        detector = dffdm.Detector(model, min_face=0.3 if model == "hog" else None, fallback=fallback)
        fractions = {
            degrade.__name__: f"{measure_tracked_fraction(photos, degrade, detector):.0%}" for degrade in DEGRADATIONS
        }
        print(f"  {model}, fallback {fallback}:", fractions)


if __name__ == "__main__":
    print_report(Path(sys.argv[1]))
