"""The tracker's targets beside YuNet, what tracking adds to a frame, and `dffdm track` beside decoding alone."""

import contextlib
import functools
import io
import itertools
import subprocess
import sys

import av
import numpy as np
import pytest
import scenes
import steadiness

import dffdm
from dffdm._cli import main

STILL_GROUP = "tracking a still frame of 720p"
CLIPS = {
    "WolfgangLanger_Pexels.mp4": "472 frames of 360p H.264",
    "face_noface.mov": "169 frames of 540p HEVC",
    "video.mp4": "105 frames of 1080p H.264",
}
DECODERS = {
    "decode": "for frame in av.open(path).decode(video=0): pass",
    "decode on all cores": (
        "file = av.open(path); file.streams.video[0].codec_context.thread_type = 'AUTO'\n"
        "for frame in file.decode(video=0): pass"
    ),
    "decode to RGB": "for frame in av.open(path).decode(video=0): frame.to_ndarray(format='rgb24')",
}


@pytest.fixture(scope="module")
def photos(shared):
    return steadiness.load_photos(shared)


@pytest.mark.parametrize("face_width", steadiness.FACE_WIDTHS)
@pytest.mark.parametrize("noise", steadiness.NOISES)
def test_jitter_is_under_third_of_yunet(photos, make_detector, face_width, noise):
    tracked, _, yunet = steadiness.measure_jitter(photos, make_detector, face_width, noise).mean(0)
    assert tracked <= yunet / 3


@pytest.mark.parametrize("face_width", steadiness.FACE_WIDTHS)
def test_pan_lag_is_under_twentieth_of_face_width(photos, face_width):
    assert steadiness.measure_lag(photos, face_width).max() <= 0.05


def test_target_is_stable_while_face_widths_cross(photos):
    assert not any(steadiness.count_target_changes(photos))


@pytest.mark.parametrize("name", scenes.ONE_PERSON_CLIPS)
def test_one_person_has_one_id(shared, name):
    assert steadiness.collect_ids(steadiness.track_frames(scenes.read_clip(shared, name))) == [1]


@pytest.mark.parametrize("name", scenes.MOVING_MOUTH_CLIPS)
def test_speaking_policy_prefers_clip_to_frozen_frame(shared, name):
    assert steadiness.measure_speaker_fraction(shared, name, noise=5) > 0.5


class ReplayDetector:
    """Returns precomputed detections."""

    def __init__(self, detections):
        self.detections = itertools.cycle(detections)

    def detect(self, image, color):
        return next(self.detections)


def run_tracker(tracker, frames, times):
    return [tracker.update(frame, next(times)) for frame in frames]


@pytest.mark.parametrize(("count", "policy"), [(1, "largest"), (4, "largest"), (16, "largest"), (2, "speaking")])
def test_tracking_overhead(measure, count, policy):
    frame, random = scenes.make_camera_frame(720, 1280), np.random.default_rng(0)
    faces, corners = (
        dffdm.Detector().detect(frame)[np.zeros(count, int)],
        np.array(list(np.ndindex(4, 4))[:count]) * 150,
    )

    def arrange_in_grid(points):
        return np.float32(points / 4 + corners.repeat(len(points) // count, 0) + random.normal(0, 1, points.shape))

    detections = [faces.transform(arrange_in_grid, 1280, 720) for _ in range(30)]
    arguments = dffdm.Tracker(ReplayDetector(detections), policy=policy), [frame] * 30, itertools.count(0, 1 / 30)
    results = measure(
        "what tracking adds to a frame", f"dffdm {count} face(s), {policy}", run_tracker, *arguments, item_count=30
    )
    assert len(results[-1].faces) == count


@pytest.fixture(scope="module")
def still():
    return list(scenes.add_noise([scenes.make_camera_frame(720, 1280)] * 30, 5))


@pytest.mark.parametrize("idle_rate", [None, 4])
@pytest.mark.parametrize("model", ["front", "alexnet"])
def test_still_scene(measure, still, model, idle_rate):
    arguments = dffdm.Tracker(dffdm.Detector(model), idle_rate=idle_rate), still, itertools.count(0, 1 / 30)
    measure(STILL_GROUP, f"dffdm {model}, idle_rate={idle_rate}", run_tracker, *arguments, item_count=len(still))


def test_still_scene_with_yunet(measure, still, make_detector):
    yunet = make_detector("yunet_s", 160)
    measure(STILL_GROUP, "YuNet at 160 px, untracked", lambda: [yunet(frame) for frame in still], item_count=len(still))


@pytest.mark.parametrize("fallback", [None, "alexnet"])
def test_empty_frame(measure, fallback):
    tracker, frame = dffdm.Tracker(dffdm.Detector(fallback=fallback)), np.full((720, 1280, 3), 90, np.uint8)
    measure("tracking an empty frame of 720p", f"dffdm fallback={fallback}", tracker.update, frame)


def time_clip(benchmark, group, program, function):
    benchmark.group, benchmark.extra_info["implementation"] = group, program
    benchmark.pedantic(function, rounds=3, warmup_rounds=1)


@pytest.mark.parametrize("name", CLIPS)
@pytest.mark.parametrize("program", [*DECODERS, "dffdm track", "decode and YuNet at 160 px"])
def test_clip_without_startup(benchmark, shared, make_detector, name, program):
    path, yunet = str(shared / "data/videos" / name), make_detector("yunet_s", 160)

    def run():
        if program == "dffdm track":
            with contextlib.redirect_stdout(io.StringIO()):
                main(["track", path], standalone_mode=False)
        elif program in DECODERS:
            exec(DECODERS[program], {"av": av, "path": path})
        else:
            for _, frame in scenes.read_clip(shared, name):
                yunet(frame)

    time_clip(benchmark, f"{CLIPS[name]}, without start-up", program, run)


@pytest.mark.parametrize("name", CLIPS)
@pytest.mark.parametrize("program", [*DECODERS, "dffdm track"])
def test_clip_as_command(benchmark, shared, name, program):
    start = ["-c", f"import av, sys; path = sys.argv[1]\n{DECODERS[program]}"] if program in DECODERS else None
    command = [sys.executable, *(start or ["-m", "dffdm", "track"]), shared / "data/videos" / name]
    run = functools.partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
    time_clip(benchmark, f"{CLIPS[name]}, as a command", program, run)
