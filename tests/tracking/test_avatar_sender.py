"""The senders of `--send`, against loopback receivers."""

import socket
from contextlib import closing, contextmanager

import click
import numpy as np
import pytest
from avatar_receivers import Receiver
from click.testing import CliRunner
from clips import write_clip
from numpy.testing import assert_allclose
from PIL import Image
from scipy.spatial.transform import Rotation
from track_runs import track

from dffdm import Detector, Tracker
from dffdm._avatar import sender as sender_module
from dffdm._avatar.sender import AvatarSender, parse_destination
from dffdm._cli.send_option import send_option
from dffdm._cli.tracker_options import tracker_options
from dffdm._geometry.face_points import MEAN_FACE
from dffdm._geometry.rotations import matrix_to_euler
from dffdm.errors import DffdmError

RATE = 10
WIDTH, HEIGHT, FOCAL_LENGTH = 1280, 720, 640 / np.tan(np.radians(30))
FORWARD, UP = (0, 0, 1), (0, 1, 0)
NEUTRAL_WEIGHTS = dict.fromkeys(["eyeBlinkLeft", "eyeBlinkRight", "jawOpen", "mouthSmileLeft", "mouthSmileRight"], 0.2)


def make_rotation(yaw=0, pitch=0, roll=0):
    """To the person's right, up and to the left shoulder, in Unity's axes."""
    return Rotation.from_euler("YXZ", [yaw, -pitch, roll], degrees=True)


def make_face(position=(0, 0, 0), angles=(), eye_angles=(), camera_angles=(), **fields):
    """Project a head that is 0.6 m from a pinhole camera, which orbits it. The axes are Unity's."""
    to_camera_axes, head = make_rotation(*camera_angles).inv(), make_rotation(*angles)
    flip = np.array([-1, -1, 1])  # to the image's axes
    model = np.array(list(MEAN_FACE.values())) * flip / 1000
    model += (0, 0.03, 0.085) - model.mean(0)  # the head rotates about the top of the neck
    points = to_camera_axes.apply(head.apply(model) + position) - (0, 0, 0.6)
    pixels = FOCAL_LENGTH * points[:, :2] / points[:, 2:] + (WIDTH / 2, HEIGHT / 2)
    to_line_of_sight = Rotation.align_vectors(FORWARD, -points.mean(0))[0] * to_camera_axes
    gaze_x, gaze_y, gaze_z = (to_line_of_sight * head * make_rotation(*eye_angles)).apply(FORWARD)
    return {
        "id": 1,
        "points": dict(zip(MEAN_FACE, pixels, strict=True)),
        "distance": np.linalg.norm(points.mean(0)),
        "pose": matrix_to_euler((to_line_of_sight * head).as_matrix() * np.outer(flip, flip)).tolist(),
        "eye_gaze": np.degrees([np.arcsin(gaze_x), np.arctan2(gaze_y, gaze_z)]).tolist(),
        "blendshapes": NEUTRAL_WEIGHTS,
        **fields,
    }


def make_record(index, face):
    return {"time": index / RATE, "width": WIDTH, "height": HEIGHT, "target": 1, "faces": [face] if face else []}


@contextmanager
def open_sender(protocol):
    with Receiver() as receiver:
        destination = parse_destination(f"{protocol}://{receiver.address}")
        with closing(AvatarSender(destination, pytest.fail)) as sender:
            yield sender, receiver


def send_faces(protocol, faces):
    """What is received for each face."""
    with open_sender(protocol) as (sender, receiver):
        received = []
        for index, face in enumerate(faces):
            sender.send_frame(make_record(index, face), is_live=True)
            received.append(receiver.read_opentrack() if protocol == "opentrack" else receiver.read_vmc())
        return received


def send_after_calibration(protocol, face, neutral=None):
    return send_faces(protocol, [neutral or make_face()] * (RATE + 1) + [face])[-1]


@pytest.mark.parametrize("camera_angles", [(0, 0), (25, -20)])
@pytest.mark.parametrize(
    ("position", "angles", "expected"),
    [
        ((-0.2, 0, 0), (0, 0, 0), (20, 0, 0, 0, 0, 0)),
        ((0, 0.1, -0.15), (0, 0, 0), (0, 10, 15, 0, 0, 0)),
        ((0, 0, 0), (40, 0, 0), (0, 0, 0, 40, 0, 0)),
        ((0.05, -0.03, 0.1), (-35, 25, 15), (-5, -3, -10, -35, 25, 15)),
    ],
)
def test_opentrack_receives_pose_relative_to_neutral(position, angles, expected, camera_angles):
    face, neutral = make_face(position, angles, camera_angles=camera_angles), make_face(camera_angles=camera_angles)
    assert_allclose(send_after_calibration("opentrack", face, neutral), expected, atol=0.3)


def test_opentrack_signs_match_transformed_photo(astronaut):
    image = Image.fromarray(astronaut[:300, 75:375])
    transformed = {
        "shifted": image.rotate(0, translate=(20, -20)),
        "smaller": image.transform(image.size, Image.Transform.EXTENT, (-40, -40, 340, 340), Image.Resampling.BILINEAR),
        "clockwise": image.rotate(-15, Image.Resampling.BILINEAR),
    }
    detector, poses = Detector(details=True), {}
    for name, other in transformed.items():
        with open_sender("opentrack") as (sender, receiver):
            for time, frame in [(0, image), (1, image), (2, other)]:
                sender.send_frame({"time": time, **Tracker(detector).update(frame).to_dict()}, is_live=True)
                poses[name] = receiver.read_opentrack()
    assert_allclose(poses["shifted"][:2], (3, 3), atol=1.5)  # 20 pixels are half of the distance between the pupils
    assert 8 < poses["smaller"][2] < 15  # 27% of about 0.4 m
    assert_allclose(poses["clockwise"][3:], (0, 0, 15), atol=4)


@pytest.mark.parametrize(
    ("pose", "axis", "expected"),
    [
        ((30, 0, 0), FORWARD, (0.5, 0, 0.866)),  # toward the image's left, which is the person's right
        ((0, 30, 0), FORWARD, (0, 0.5, 0.866)),
        ((0, 0, 30), UP, (-0.5, 0.866, 0)),  # clockwise in the image, which is toward the left shoulder
    ],
)
def test_vmc_head_axes_follow_documented_pose(pose, axis, expected):
    frame = send_after_calibration("vmc", make_face(pose=pose), make_face(pose=(0, 0, 0)))
    assert_allclose(frame.rotations["Head"].apply(axis), expected, atol=0.03)


def test_vmc_receives_root_position_and_local_bone_rotations():
    frame = send_after_calibration("vmc", make_face((0.05, -0.03, 0.1), (-35, 25, 15), eye_angles=(10, -5)))
    assert frame.is_loaded == 1
    assert_allclose(frame.positions["root"], (0.05, -0.03, 0.1), atol=0.003)
    expected = {"root": (), "Head": (-35, 25, 15), "LeftEye": (10, -5), "RightEye": (10, -5)}
    assert frame.rotations.keys() == expected.keys()
    for name, angles in expected.items():
        assert frame.rotations[name].approx_equal(make_rotation(*angles), 0.3, degrees=True), name
    assert frame.positions["Head"][1] > 0.05  # receivers apply it, so 0 would lower the head into the neck
    assert frame.positions["LeftEye"][0] < 0 < frame.positions["RightEye"][0]


def test_vmc_limits_eye_rotation():
    frame = send_after_calibration("vmc", make_face(eye_angles=(-40, 0)))
    assert frame.rotations["LeftEye"].approx_equal(make_rotation(-15), 0.3, degrees=True)


@pytest.mark.parametrize(
    ("protocol", "presets"), [("vmc", {"Blink_L": 1, "Blink_R": 0, "A": 0.5, "U": 0, "Fun": 0.375}), ("vmc-arkit", {})]
)
def test_vmc_blendshapes_are_relative_to_neutral(protocol, presets):
    weights = NEUTRAL_WEIGHTS | {"eyeBlinkLeft": 1, "eyeBlinkRight": 0.1, "jawOpen": 0.6, "mouthSmileLeft": 0.8}
    expected = {"EyeBlinkLeft": 1, "EyeBlinkRight": 0, "JawOpen": 0.5, "MouthSmileLeft": 0.75, "MouthSmileRight": 0}
    assert send_after_calibration(protocol, make_face(blendshapes=weights)).weights == pytest.approx(expected | presets)


def test_vmc_splits_52_blendshapes_into_packets():
    face = make_face(blendshapes={f"mouthLowerDownRight{index}": 0 for index in range(52)})
    assert len(send_faces("vmc-arkit", [face])[0].weights) == 52


def test_vmc_uses_eyes_open_and_mouth_open_without_blendshapes():
    neutral = make_face(blendshapes=None, eye_gaze=None, eyes_open=[1, 1], mouth_open=0)
    frame = send_after_calibration("vmc", neutral | {"eyes_open": [0, 1], "mouth_open": 0.5}, neutral)
    assert (frame.weights["Blink_R"], frame.weights["Blink_L"], frame.weights["A"]) == (1, 0, 0.5)
    assert frame.rotations["LeftEye"].magnitude() == 0


def test_calibration_starts_with_first_face_and_ignores_outliers():
    neutral, outlier = make_face(angles=(10,)), make_face(angles=(50,))
    faces = [None] * 2 * RATE + [outlier] * 2 + [neutral] * (RATE - 1) + [make_face(angles=(30,))] * 3 * RATE
    poses = send_faces("opentrack", faces)
    assert not np.any(poses[: 2 * RATE])
    assert_allclose(poses[-1], (0, 0, 0, 20, 0, 0), atol=0.3)


def test_lost_target_fades_to_neutral_and_back():
    rotated, bystander = make_face(angles=(30,)), make_face(angles=(-30,), id=2)
    poses = send_faces("opentrack", [make_face()] * (RATE + 1) + [rotated, None, bystander, None, None] + [rotated] * 3)
    assert_allclose([pose[3] for pose in poses[RATE + 1 :]], (30, 20, 10, 0, 0, 10, 20, 30), atol=0.3)


def test_close_sends_neutral_state():
    with Receiver() as receiver:
        sender = AvatarSender(parse_destination(f"vmc://{receiver.address}"), pytest.fail)
        active = make_face((0.1, 0, 0), (30,), (10,), blendshapes=dict.fromkeys(NEUTRAL_WEIGHTS, 1))
        for index, face in [(0, make_face()), (RATE, make_face()), (2 * RATE, active)]:
            sender.send_frame(make_record(index, face), is_live=True)
            last_frame = receiver.read_vmc()
        assert last_frame.weights["A"] == 1
        sender.close()
        frame = receiver.read_vmc()
    assert frame.weights == dict.fromkeys(last_frame.weights, 0)
    assert not any(frame.positions["root"]) and not any(rotation.magnitude() for rotation in frame.rotations.values())


@pytest.mark.parametrize(("is_live", "expected"), [(False, [0, 0.09, 0.29, 0.09]), (True, [])])
def test_only_file_is_paced(monkeypatch, is_live, expected):
    delays, work_durations = [], []
    monkeypatch.setattr(sender_module, "sleep", delays.append)
    monkeypatch.setattr(sender_module, "monotonic", lambda: sum(delays) + sum(work_durations))
    with open_sender("opentrack") as (sender, _):
        for index in (500, 501, 504, 505):
            work_durations.append(0.01)
            sender.send_frame(make_record(index, None), is_live)
    assert delays == pytest.approx(expected)


def test_unreachable_port_is_not_an_error():
    with open_sender("opentrack") as (sender, receiver):
        receiver.connect(receiver.getsockname())  # the port stays reserved, and rejects every other peer
        for index in range(3):
            sender.send_frame(make_record(index, make_face()), is_live=True)


def test_socket_error_warns_once(monkeypatch):
    def raise_error(*_):
        raise OSError("Network is unreachable")

    monkeypatch.setattr(socket.socket, "sendto", raise_error)
    warnings = []
    with Receiver() as receiver:
        with closing(AvatarSender(parse_destination(f"vmc://{receiver.address}"), warnings.append)) as sender:
            for index in range(3):
                sender.send_frame(make_record(index, None), is_live=True)
        assert warnings == [f"Cannot send to 127.0.0.1 port {receiver.getsockname()[1]}: Network is unreachable"]


def test_unresolvable_host_is_named(monkeypatch):
    def raise_error(*_, **__):
        raise socket.gaierror("Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", raise_error)
    with pytest.raises(DffdmError, match="'studio' cannot be resolved"):
        AvatarSender(parse_destination("vmc://studio"), pytest.fail)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("vmc", ("vmc", "127.0.0.1", 39539)),
        ("opentrack", ("opentrack", "127.0.0.1", 4242)),
        ("vmc://studio", ("vmc", "studio", 39539)),
        ("vmc://:39540", ("vmc", "127.0.0.1", 39540)),
        ("opentrack://[::1]:5000", ("opentrack", "::1", 5000)),
    ],
)
def test_parse_destination_fills_defaults(text, expected):
    assert parse_destination(text) == expected


@pytest.mark.parametrize("text", ["", "osc", "vmc:9000", "vmc://a:0", "vmc://a:65536", "vmc://a:b", "vmc://a/b"])
def test_parse_destination_rejects_invalid_text(text):
    with pytest.raises(ValueError, match="must be"):
        parse_destination(text)


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected"),
    [
        ("", 0, "sender=False details=False"),
        ("--send vmc://{}", 0, "sender=True details=True"),
        ("--send vmc://{} --no-details", 2, "--send cannot be used with --no-details"),
        ("--send osc://{}", 2, "must be one of vmc, vmc-arkit, opentrack, not 'osc'"),
    ],
)
def test_send_option_implies_details(arguments, exit_code, expected):
    @click.command()
    @send_option
    @tracker_options
    def command(sender, create_tracker):
        click.echo(f"sender={bool(sender)} details={bool(create_tracker().detector.landmark_estimator)}")

    with Receiver() as receiver:
        result = CliRunner().invoke(command, arguments.format(receiver.address))
    assert result.exit_code == exit_code and expected in result.output


def test_track_sends_each_frame_and_then_neutral(tmp_path, astronaut):
    neutral, shifted = astronaut[:240, 64:384], astronaut[:240, 44:364]
    clip = write_clip(tmp_path / "clip.mp4", [neutral] * 6 + [shifted] * 3, range(0, 1800, 200))
    with Receiver() as receiver:
        result, lines = track(clip, "--send", f"opentrack://{receiver.address}")
        poses = [receiver.read_opentrack() for _ in range(10)]
    assert (result.exit_code, len(lines)) == (0, 9)
    assert_allclose(poses[5], 0, atol=1)
    assert_allclose(poses[8][0], 3, atol=1.5)
    assert not poses[9].any()
