"""`dffdm live` in a browser. Set DFFDM_SCREENSHOTS to a directory to save screenshots."""

import io
import json
import re
import signal
import socket
import time
from types import SimpleNamespace

import numpy as np
import pytest
from live_harness import (
    ALLOW_CAMERA,
    FAKE_CAMERA,
    RATE,
    make_camera_flags,
    open_page,
    run_server,
    save_screenshot,
    write_clip,
)
from PIL import Image
from playwright.sync_api import expect

import dffdm

expect.set_options(timeout=30_000)

# Leaves the prompt open until the test calls allow() or dismiss(), and keeps the streams that it gave out.
PROMPT = """
const getUserMedia = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
window.streams = [];
navigator.mediaDevices.getUserMedia = (constraints) => new Promise((resolve, reject) => {
  window.allow = async () => { streams.push(await getUserMedia(constraints)); resolve(streams.at(-1)); };
  window.dismiss = () => reject(new DOMException("Permission dismissed", "NotAllowedError"));
});
"""
CAMERAS_ON = "streams.filter(stream => stream.active).length"
DRAWN = "boxes.getContext('2d').getImageData(0, 0, boxes.width, boxes.height).data.some(Boolean)"
AVATAR_GEOMETRY = """() => {
  const getPart = (id) => document.getElementById(id);
  const pupil = getPart("pupil").transform.baseVal[0].matrix;
  const parts = { pupil_x: pupil.e, pupil_y: pupil.f };
  for (const [side, length] of [["left", 0], ["right", getPart("lip").getTotalLength()]]) {
    parts[`${side}_lid`] = Math.round(getPart(`${side}-lid`).getBBox().height);
    parts[`${side}_brow`] = Math.round(getPart(`${side}-brow`).getPointAtLength(0).y);
    parts[`${side}_corner`] = Math.round(getPart("lip").getPointAtLength(length).y);
  }
  return parts;
}"""
PAIRED_BLENDSHAPES = "eyeBlink", "eyeWide", "browOuterUp", "browDown", "mouthSmile", "mouthFrown"
BLENDSHAPES = ["jawOpen", "browInnerUp", *(name + side for name in PAIRED_BLENDSHAPES for side in ("Left", "Right"))]


@pytest.fixture(scope="module")
def pair(astronaut, hopper):
    """Two faces, the larger on the right."""
    return np.hstack([astronaut[:400, 80:380], hopper[30:430, 90:430]])


@pytest.fixture
def clip(tmp_path, pair):
    return write_clip(tmp_path / "pair.webm", [pair] * RATE)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(page, expression, predicate=bool):
    deadline = time.monotonic() + 30
    while not predicate(value := page.evaluate(expression)):
        assert time.monotonic() < deadline, f"{expression} stayed at {value}"
        page.wait_for_timeout(100)


def expect_head(page, **signs):
    """The avatar's head is to the right (x), down (y) and clockwise (roll), or the other way, or neither."""

    def predicate(transform):
        shown = dict(zip(("x", "y", "roll"), map(float, re.findall(r"-?\d[\d.e-]*", transform or "")), strict=False))
        return bool(shown) and all(np.sign(int(shown[name] / 6)) == sign for name, sign in signs.items())

    wait_until(page, "document.getElementById('head').getAttribute('transform')", predicate)


def expect_faces(page, count):
    expect(page.locator("#count")).to_have_text(str(count))
    expect(page.locator("#presence")).to_have_text("Present" if count else "Away")
    assert page.evaluate(DRAWN) == bool(count)


def expect_failure(page, reason):
    """The reason, and nothing of an earlier scene, even one that was on its way."""
    expect(page.locator("#notice")).to_contain_text(reason)
    page.wait_for_timeout(300)
    assert set(page.locator("dd").all_text_contents()) == {"–"}  # noqa: RUF001
    assert not page.evaluate(DRAWN)


def test_avatar_follows_camera_and_then_file(tmp_path, pair):
    with run_server(tmp_path) as server, open_page(*make_camera_flags(tmp_path, pair)) as page:
        page.goto(server.address)
        expect_faces(page, 2)
        expect(page.locator("#frame-time")).to_contain_text("ms")
        expect_head(page, x=-1)  # the camera is shown as a mirror
        save_screenshot(page, "camera")

        page.set_input_files("#file", write_clip(tmp_path / "empty.webm", [np.full_like(pair, 70)] * RATE))
        expect_faces(page, 0)
        expect_head(page, x=0)
        save_screenshot(page, "away")


def override_faces(page):
    """Return a dict whose entries replace those of every face that the server sends."""
    overrides = {}

    def intercept(page_side):
        def forward(message):
            answer = json.loads(message)
            for face in answer.get("scene", {}).get("faces", []):
                face |= overrides
            page_side.send(json.dumps(answer))

        page_side.connect_to_server().on_message(forward)

    page.route_web_socket("**/frames", intercept)
    return overrides


def test_avatar_mirrors_head_eyes_and_mouth_without_blendshapes(tmp_path, clip):
    opening = """['left-lid', 'right-lid', 'jaw'].map(id => document.getElementById(id)).map(part =>
        part.id == 'jaw' ? part.transform.baseVal[0].matrix.d > 0.5 : part.getBBox().height > 30)"""
    with run_server(tmp_path, clip) as server, open_page() as page:
        overrides = override_faces(page)
        overrides |= {"blendshapes": None, "eye_gaze": None, "irises": None}
        page.goto(server.address)
        expect_faces(page, 2)
        expect(page.locator("#details dd")).to_have_text([re.compile("°")] * 3 + ["open"] * 2 + [re.compile("%")])
        page.check("#mirror")

        overrides |= {"pose": [30, 25, 20], "eyes_open": [0.1, 0.9], "mouth_open": 0.9}
        expect_head(page, x=-1, y=-1, roll=1)
        wait_until(page, opening, lambda parts: parts == [False, True, True])
        expect(page.locator("#details dd")).to_have_text(["30°", "25°", "20°", "closed", "open", "90%"])
        save_screenshot(page, "mirror")

        overrides |= {"pose": [-30, -25, -20], "eyes_open": [0.9, 0.1], "mouth_open": 0}
        expect_head(page, x=1, y=1, roll=-1)
        wait_until(page, opening, lambda parts: parts == [True, False, False])
        page.check("#look")
        expect_head(page, x=1, roll=0)


def test_avatar_mirrors_gaze_eyelids_brows_and_smile(tmp_path, clip):
    def show_expression(name, eye_gaze=(0, 0), **weights):
        overrides.update(pose=[0, 0, 0], eye_gaze=eye_gaze, blendshapes=dict.fromkeys(BLENDSHAPES, 0) | weights)
        save_screenshot(page, name)

    def expect_avatar(predicate):
        wait_until(page, AVATAR_GEOMETRY, lambda parts: predicate(SimpleNamespace(**parts)))

    with run_server(tmp_path, clip) as server, open_page() as page:
        overrides = override_faces(page)
        page.goto(server.address)
        page.check("#mirror")
        show_expression("neutral")
        expect_avatar(lambda parts: (parts.left_lid, parts.right_lid, parts.left_brow) == (50, 50, 154))

        # The person's left is the screen's right.
        show_expression("skeptical", (20, 15), eyeBlinkLeft=0.42, browOuterUpRight=1, browDownLeft=1, mouthSmileRight=1)
        expect_avatar(lambda parts: parts.pupil_x < -6 and parts.pupil_y < -4)
        expect_avatar(lambda parts: parts.left_lid == 50 and 20 < parts.right_lid < 30)
        expect_avatar(lambda parts: parts.left_brow < 145 and parts.right_brow > 163)
        expect_avatar(lambda parts: parts.left_corner < 256 and parts.right_corner == 273)

        show_expression("sad", (-20, -15), browInnerUp=1, mouthFrownLeft=0.5, mouthFrownRight=0.5)
        expect_avatar(lambda parts: parts.pupil_x > 6 and parts.pupil_y > 4 and parts.left_corner > 280)

        show_expression("laughing", eyeBlinkLeft=1, eyeBlinkRight=1, mouthSmileLeft=1, mouthSmileRight=1, jawOpen=0.5)
        expect_avatar(lambda parts: max(parts.left_lid, parts.right_lid) < 14 and parts.right_corner < 256)

        overrides["pose"] = [30, 0, 0]  # the eyes stay on the camera
        expect_head(page, x=-1)
        expect_avatar(lambda parts: parts.pupil_x > 6)


def test_mirror_is_disabled_and_deselected_without_details(tmp_path, clip, pair, port):
    with open_page() as page:
        with run_server(tmp_path, clip, "--port", port) as server:
            page.goto(server.address)
            page.set_input_files("#file", write_clip(tmp_path / "empty.webm", [np.full_like(pair, 70)] * RATE))
            expect_faces(page, 0)
            page.check("#mirror")
        with run_server(tmp_path, "--no-details", "--port", port):
            expect(page.locator("#mirror")).to_be_disabled()  # before any face is seen
            page.locator("#look").press("ArrowRight")
            expect(page.locator("#look")).to_be_checked()
            page.set_input_files("#file", clip)
            expect_faces(page, 2)
            expect_head(page, x=1)


def test_selected_mode_is_visible_in_forced_colors(tmp_path, clip):
    with run_server(tmp_path, clip) as server, open_page() as page:
        page.emulate_media(forced_colors="active")
        page.goto(server.address)
        expect_faces(page, 2)
        for selected, other in [("look", "mirror"), ("mirror", "look")]:
            page.check(f"#{selected}")
            labels = [page.locator(f"label:has(#{name})").screenshot() for name in (selected, other)]
            colors = [np.median(Image.open(io.BytesIO(label)).convert("RGB"), (0, 1)) for label in labels]
            assert abs(colors[0] - colors[1]).max() > 100
        save_screenshot(page, "forced_colors")


def test_policy_change_applies_to_paused_clip(tmp_path, pair):
    x, y = dffdm.detect(pair[:, :300])[0].landmarks[3:].mean(0).astype(int)
    open_mouth = pair.copy()
    open_mouth[y - 4 : y + 12, x - 14 : x + 14] = 20
    clip = write_clip(tmp_path / "speech.webm", [pair, open_mouth] * 6 * RATE)
    with run_server(tmp_path, clip, "--policy", "speaking") as server, open_page() as page:
        page.goto(server.address)
        expect_head(page, x=-1)  # the smaller face speaks
        page.evaluate("video.pause()")
        page.wait_for_timeout(500)
        page.select_option("#policy", "largest")
        expect_head(page, x=1)
        assert page.evaluate("video.paused")
        expect(page.locator("#events li").nth(1)).to_contain_text("Looking at")  # the log was not cleared


def test_presence_is_lost_while_no_tracked_face_is_visible(tmp_path, pair):
    clip = write_clip(tmp_path / "middle.webm", [np.full_like(pair, 70)] * 2 * RATE + [pair] * RATE + [pair * 0] * 99)
    with run_server(tmp_path, clip, "--memory", 60) as server, open_page() as page:
        page.goto(server.address)
        expect(page.locator("#presence")).to_have_text("Lost")
        page.evaluate("video.pause()")
        page.wait_for_timeout(500)
        expect(page.locator("#stats dd").first).to_have_text("Lost")
        expect(page.locator("#count")).to_have_text("0")
        save_screenshot(page, "lost")


def test_home_key_restarts_tracker_and_loop_does_not(tmp_path, pair):
    clip = write_clip(tmp_path / "late.webm", [np.full_like(pair, 70)] * 2 * RATE + [pair] * 4 * RATE)
    with run_server(tmp_path, clip, "--memory", 60) as server, open_page() as page:
        page.goto(server.address)
        expect_faces(page, 2)
        page.locator("#video").press("Home")
        expect_faces(page, 0)
        assert not page.evaluate("video.paused")
        expect_faces(page, 2)
        expect(page.locator("#presence")).to_have_text("Lost")  # after the loop


def test_policy_change_keeps_ids_and_events(tmp_path, pair):
    alone = np.hstack([pair[:, :300], np.zeros_like(pair[:, 300:])])  # a new tracker would number the pair otherwise
    clip = write_clip(tmp_path / "joining.webm", [alone] * 3 * RATE + [pair] * 12 * RATE)
    with run_server(tmp_path, clip, "--policy", "speaking") as server, open_page() as page:
        page.goto(server.address)
        expect(page.locator("#policy")).to_have_value("speaking")
        expect(page.locator("#events")).to_contain_text("#2 entered")
        page.select_option("#policy", "largest")
        expect(page.locator("#target")).to_have_text("#2")
        page.evaluate("video.pause()")
        events = page.locator("#events li").all_text_contents()
        page.select_option("#policy", "speaking")
        page.evaluate("video.play()")
        page.wait_for_timeout(1000)
        expect_faces(page, 2)
        assert page.locator("#events li").all_text_contents() == events


def test_looping_clip_keeps_ids(tmp_path, clip):
    with run_server(tmp_path, clip, "--memory", 30) as server, open_page() as page:
        page.goto(server.address)
        expect_faces(page, 2)
        event = page.query_selector("#events li")
        page.evaluate("new Promise(done => video.addEventListener('seeked', done))")
        page.wait_for_timeout(500)
        assert event.evaluate("item => item.isConnected")


def test_clip_can_be_paused_and_seeked(tmp_path, pair):
    clip = write_clip(tmp_path / "late.webm", [np.full_like(pair, 70)] * RATE + [pair] * 3 * RATE)
    with run_server(tmp_path, clip) as server, open_page() as page:
        page.goto(server.address)
        expect_faces(page, 2)
        pause = {"x": 24, "y": page.evaluate("video.clientHeight") - 48}  # the browser's own, under the drawing
        page.locator("#video").hover(position=pause)
        page.locator("#video").click(position=pause)
        wait_until(page, "video.paused")
        for seconds, faces in [(2, 2), (0.5, 0), (4, 2), (0, 0), (1.5, 2)]:
            page.evaluate(
                f"new Promise(done => {{ video.addEventListener('seeked', done); video.currentTime = {seconds} }})"
            )
            page.wait_for_timeout(500)
            expect_faces(page, faces)
            assert page.evaluate("video.paused")  # a seek to the end must not start a loop
        width = page.evaluate("boxes.width")
        page.set_viewport_size({"width": 900, "height": 800})
        wait_until(page, f"boxes.width < {width} && {DRAWN}")


def test_camera_can_be_turned_off_and_on(tmp_path, pair):
    with run_server(tmp_path) as server, open_page(*make_camera_flags(tmp_path, pair)) as page:
        page.add_init_script(PROMPT)
        page.goto(server.address)
        page.evaluate("allow()")
        expect_faces(page, 2)
        page.get_by_text("Turn the camera off").click()
        expect_failure(page, "The camera is off")
        assert page.evaluate(CAMERAS_ON) == 0
        page.get_by_text("Use the camera").click()
        page.evaluate("allow()")
        expect_faces(page, 2)
        page.evaluate("streams.at(-1).getTracks()[0].dispatchEvent(new Event('ended'))")  # unplugged
        expect_failure(page, "The camera has stopped")


def test_late_camera_permission_does_not_replace_video(tmp_path, clip):
    with run_server(tmp_path) as server, open_page(ALLOW_CAMERA, FAKE_CAMERA) as page:
        page.add_init_script(PROMPT)
        page.goto(server.address)
        for answer in ("dismiss()", "allow()"):
            page.set_input_files("#file", clip)
            expect_faces(page, 2)
            page.evaluate(answer)
            page.wait_for_timeout(500)
            expect_faces(page, 2)
            assert (page.evaluate(CAMERAS_ON), page.text_content("#notice")) == (0, "")
            page.click("#use-camera")
        page.evaluate("dismiss()")  # this prompt came after the video
        expect(page.locator("#notice")).to_contain_text("Allow it")
        expect_faces(page, 2)


def test_missing_camera_and_bad_files_show_errors(tmp_path, clip, pair):
    (tmp_path / "words.mp4").write_text("not a video, but a café's menu\n" * 99, "utf-8")
    (tmp_path / "notes.txt").write_text("café", "utf-16")
    (tmp_path / "empty.mp4").touch()
    Image.fromarray(pair).save(tmp_path / "photo.jpg")
    write_clip(tmp_path / "raw.y4m", [pair])
    reasons = {"words.mp4": "not a video", "empty.mp4": "is empty", "notes.txt": "not a video"}
    reasons |= {"raw.y4m": "dffdm track reads", "photo.jpg": "not a video"}
    no_camera = f"{FAKE_CAMERA}=device-count=0"
    with run_server(tmp_path, tmp_path / "words.mp4") as server, open_page(ALLOW_CAMERA, no_camera) as page:
        page.goto(server.address)
        expect_failure(page, "not a video")
        page.click("#use-camera")
        expect_failure(page, "No camera was found")
        for name, reason in reasons.items():
            page.set_input_files("#file", clip)
            expect_faces(page, 2)
            page.set_input_files("#file", tmp_path / name)
            expect_failure(page, reason)


def test_camera_error_can_be_dismissed_by_keyboard(tmp_path, clip):
    with run_server(tmp_path, clip) as server, open_page(ALLOW_CAMERA, f"{FAKE_CAMERA}=device-count=0") as page:
        page.goto(server.address)
        expect_faces(page, 2)
        for selector, key in [("#dismiss", "Enter"), ("#use-camera", "Escape")]:
            page.locator("#use-camera").press("Enter")
            expect(page.locator("#notice")).to_contain_text("No camera was found")
            save_screenshot(page, "dismiss")
            page.locator(selector).press(key)
            expect(page.locator("#banner")).to_be_hidden()
        expect_faces(page, 2)


def test_truncated_mp4_is_reported_as_truncated(tmp_path, clip, pair):
    index_last = write_clip(tmp_path / "last.mp4", [pair] * RATE).read_bytes()
    index_first = write_clip(tmp_path / "first.mp4", [pair] * RATE, movflags="faststart").read_bytes()
    size_offset = index_last.index(b"mdat") - 4
    contents = {
        "inside_data.mp4": index_last[: len(index_last) // 2],
        "before_index.mp4": index_last[: index_last.rindex(b"moov") - 4],
        "after_index.mp4": index_first[: len(index_first) // 2],
        "unfinalized.mp4": index_last[:size_offset] + bytes(4) + index_last[size_offset + 4 : len(index_last) // 2],
        "unknown_codec.mp4": index_last.replace(b"avc1", b"none").replace(b"avcC", b"none"),
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    with run_server(tmp_path, tmp_path / "inside_data.mp4") as server, open_page() as page:
        page.goto(server.address)
        expect_failure(page, "truncated")
        for name in contents:
            page.set_input_files("#file", clip)
            expect_faces(page, 2)
            page.set_input_files("#file", tmp_path / name)
            expect_failure(page, "This browser cannot play" if name == "unknown_codec.mp4" else "truncated")


def test_page_reconnects_on_fixed_port(tmp_path, clip, pair, port):
    with open_page(*make_camera_flags(tmp_path, pair)) as page:
        with run_server(tmp_path, clip, "--port", port) as server:
            page.goto(server.address)
            expect_faces(page, 2)
            page.select_option("#policy", "speaking")
            page.click("#use-camera")
            expect_head(page, x=-1)
        expect_failure(page, "The server has stopped")
        with run_server(tmp_path, clip, "--port", port) as server:
            expect_faces(page, 2)
            expect(page.locator("#notice")).to_be_hidden()
            expect(page.locator("#policy")).to_have_value("speaking")
            page.reload()
            expect_failure(page, "Open the address that dffdm live printed last")
            page.goto(server.address)  # only the part after # differs
            expect_faces(page, 2)


def test_page_reports_timeout_and_stops_camera_on_close(tmp_path, pair):
    with open_page(*make_camera_flags(tmp_path, pair)) as page:
        with run_server(tmp_path) as server:
            page.add_init_script(PROMPT)
            page.goto(server.address)
            page.evaluate("allow()")
            expect_faces(page, 2)
            server.send_signal(signal.SIGSTOP)
            expect_failure(page, "not responding")
            server.send_signal(signal.SIGCONT)
            expect_faces(page, 2)
            expect(page.locator("#notice")).to_be_hidden()
        expect_failure(page, "The server has stopped")
        assert page.evaluate(CAMERAS_ON) == 0


def test_portrait_clip_fits_phone_viewport(tmp_path, hopper):
    clip = write_clip(tmp_path / "portrait.webm", [hopper[:576, 100:424]] * RATE)
    with run_server(tmp_path, clip) as server, open_page() as page:
        page.set_viewport_size({"width": 390, "height": 844})
        page.goto(server.address)
        expect_faces(page, 1)
        assert page.evaluate("boxes.width") > 300
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        save_screenshot(page, "phone")
