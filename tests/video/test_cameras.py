"""Cameras behind fakes of FFmpeg's three drivers, which log, reject and adjust modes as libavdevice does."""

import errno
import threading
from fractions import Fraction
from types import SimpleNamespace

import av
import av.logging
import pytest
import track_runs

from dffdm import DeviceError
from dffdm._video import camera, camera_drivers
from dffdm._video.camera_drivers import get_mode, open_device
from dffdm._video.camera_modes import CameraRequest, Mode

REAL_OPEN = av.open
MACBOOK = [(1920, 1080, 30), (1280, 720, 30), (1080, 1920, 30), (1760, 1328, 30), (640, 480, 30), (1552, 1552, 30)]
CAPTURE_CARD = [(1920, 1080, 59.940060), (1280, 720, 59.940060), (1280, 720, 25), (720, 576, 50)]
WEBCAM = {"yuyv422": [(640, 480, 30), (1280, 720, 10), (1920, 1080, 5)], "mjpeg": [(640, 480, 30), (1280, 720, 30)]}
MAC_DEVICES = [
    av.DeviceInfo("0", "FaceTime HD Camera  [uid:3F45]", False, ["video"]),
    av.DeviceInfo("1", "Zoë's iPhone", False, ["video"]),
    av.DeviceInfo("2", "Capture screen 0", False, ["video"]),
    av.DeviceInfo("0", "Microphone  [uid:BuiltIn]", False, ["audio"]),
]


def log_messages(*messages):
    for message in messages:
        av.logging.log(av.logging.INFO, "indev", message)


def raise_os_error(number=errno.EIO):
    raise av.error.OSError(number, "Input/output error")


class Driver:
    def __init__(self, modes):
        self.modes, self.opened = modes, []

    def __call__(self, address, format, options):
        assert format == self.name
        size = tuple(map(int, options["video_size"].split("x"))) if "video_size" in options else None
        width, height, rate = self.select_mode(address, size, float(options.get("framerate", 0)), options)
        self.opened.append(address)
        return REAL_OPEN(f"color=size={width}x{height}:rate={Fraction(rate).limit_denominator(1001)}", format="lavfi")


class AvFoundation(Driver):
    platform, name = "darwin", "avfoundation"

    def select_mode(self, address, size, rate, options):
        for mode in self.modes:
            if mode[:2] == size and abs(mode[2] - rate) < 0.01:
                return mode
        log_messages(
            "Selected video size ({}x{}) is not supported by the device.\n".format(*size), "Supported modes:\n"
        )
        log_messages(*(f"  {width}x{height}@[1.000000 {max_rate:f}]fps\n" for width, height, max_rate in self.modes))
        return raise_os_error()


class DirectShow(Driver):
    platform, name = "win32", "dshow"

    def select_mode(self, address, size, rate, options):
        if options.get("list_devices"):
            devices = [("USB Camera", "video"), ("USB Camera", "video"), ("OBS (virtual)", "none"), ("Mic", "audio")]
            for number, (name, kind) in enumerate(devices):
                log_messages(
                    f'"{name}"', f" ({kind}", ")", "\n", f'  Alternative name "@device_pnp_\\\\?\\usb#{number}"\n'
                )
            raise_os_error()
        ranges = [(kind, w, h, round(1e7 / max_rate)) for kind, modes in self.modes.items() for w, h, max_rate in modes]
        if options.get("list_options"):
            for kind, w, h, interval in ranges:
                log_messages(f"  vcodec={kind}", f"  min s={w}x{h} fps=5 max s={w}x{h} fps={1e7 / interval:g}", "\n")
            raise_os_error()
        for _, w, h, interval in ranges:
            if size in (None, (w, h)) and (not rate or interval <= 1e7 // rate <= 2e6):
                return w, h, rate or 1e7 / interval
        return raise_os_error()


class V4l2(Driver):
    platform, name = "linux", "v4l2"

    def select_mode(self, address, size, rate, options):
        modes = self.modes.get(options.get("input_format", "yuyv422")) or raise_os_error(errno.EINVAL)
        return min(modes, key=lambda mode: (abs(mode[0] * mode[1] - size[0] * size[1]), abs(mode[2] - rate)))


@pytest.fixture
def install_driver(monkeypatch):
    def install(driver):
        monkeypatch.setattr(camera_drivers, "sys", SimpleNamespace(platform=driver.platform))
        monkeypatch.setattr(av, "open", driver)
        monkeypatch.setattr(av, "enumerate_input_devices", {"avfoundation": MAC_DEVICES}.get)
        return driver

    return install


def track(*arguments):
    return track_runs.track(*arguments, "--frames", 2)


@pytest.mark.parametrize(
    ("driver", "size", "rate", "expected"),
    [
        (AvFoundation(MACBOOK), None, None, (1280, 720, 30)),
        (AvFoundation(MACBOOK[2:]), None, None, (1760, 1328, 30)),
        (AvFoundation(MACBOOK), (1552, 1552), None, (1552, 1552, 30)),
        (AvFoundation(MACBOOK), (600, 400), 60, (640, 480, 30)),
        (AvFoundation(CAPTURE_CARD), None, None, (1280, 720, 25)),
        (AvFoundation(CAPTURE_CARD), None, 60, (1280, 720, 59.94)),
        (AvFoundation(CAPTURE_CARD), None, 50, (720, 576, 50)),
        (AvFoundation([(160, 120, 9)]), None, None, (160, 120, 9)),
        (DirectShow(WEBCAM), None, None, (1280, 720, 30)),
        (DirectShow(WEBCAM), None, 15, (1280, 720, 15)),
        (DirectShow(WEBCAM), (1920, 1080), None, (1920, 1080, 5)),
        (DirectShow({"yuyv422": WEBCAM["yuyv422"]}), None, None, (640, 480, 30)),
        (DirectShow({"nv12": [(320, 240, 15), (800, 600, 15)]}), None, None, (800, 600, 15)),
        (V4l2(WEBCAM), None, None, (1280, 720, 30)),
        (V4l2(WEBCAM), (640, 480), None, (640, 480, 30)),
        (V4l2(WEBCAM), (1920, 1080), None, (1920, 1080, 5)),
        (V4l2({"yuyv422": WEBCAM["yuyv422"]}), None, None, (640, 480, 30)),
        (V4l2({"yuyv422": [(720, 576, 25)]}), None, None, (720, 576, 25)),
    ],
    ids=lambda value: getattr(value, "name", str(value)),
)
def test_nearest_mode_is_selected(install_driver, driver, size, rate, expected):
    install_driver(driver)
    with open_device(CameraRequest("0", size, rate)) as container:
        assert get_mode(container) == pytest.approx(expected, abs=0.01)
    assert av.logging.get_level() is None


@pytest.mark.parametrize(
    ("driver", "name", "address"),
    [
        (DirectShow(WEBCAM), "1", "video=@device_pnp_\\\\?\\usb#1"),
        (DirectShow(WEBCAM), "usb camera", "video=@device_pnp_\\\\?\\usb#0"),
        (DirectShow(WEBCAM), "OBS (virtual)", "video=@device_pnp_\\\\?\\usb#2"),
        (AvFoundation(MACBOOK), "FaceTime HD Camera", "0:none"),
        (AvFoundation(MACBOOK), "Zoë's iPhone", "1:none"),
        (V4l2(WEBCAM), "2", "/dev/video2"),
    ],
)
def test_camera_is_opened_by_index_or_name(install_driver, driver, name, address):
    install_driver(driver)
    result, lines = track(name)
    assert (result.exit_code, result.stderr, set(driver.opened)) == (0, "", {address})
    assert [(line["width"], line["height"]) for line in lines] == [(1280, 720)] * 2


@pytest.mark.parametrize(("driver", "name"), [(AvFoundation(MACBOOK), "2"), (DirectShow(WEBCAM), "3")])
def test_screen_and_microphone_are_not_cameras(install_driver, driver, name):
    install_driver(driver)
    with pytest.raises(DeviceError, match=f'no camera {name}; 0 is "(FaceTime HD|USB) Camera", 1 is'):
        open_device(CameraRequest(name))
    assert not driver.opened


def test_unsupported_mode_is_reported(install_driver):
    install_driver(V4l2(WEBCAM))
    result, lines = track("0", "--size", "640x480", "--rate", "29.97")
    assert (result.stderr, lines[0]["width"]) == ("", 640)
    result, lines = track("0", "--size", "1920x1080", "--rate", "30")
    assert (result.exit_code, lines[0]["width"]) == (0, 1920)
    assert str(Mode(1920, 1080, 5)) in result.stderr


@pytest.mark.parametrize(
    "arguments", [("0", "--size", "720p"), ("0", "--size", "0x0"), ("0", "--rate", "0"), ("0", "--rate", "nan")]
)
def test_invalid_size_or_rate_is_usage_error(install_driver, arguments):
    install_driver(V4l2(WEBCAM))
    result, _ = track(*arguments)
    assert result.exit_code == 2 and arguments[1] in result.stderr


def test_rate_is_rejected_for_file():
    result, _ = track(__file__, "--rate", "10")
    assert result.exit_code == 2 and "for a camera" in result.stderr


def test_camera_is_polled_until_ready_and_closed_on_opening_thread(monkeypatch):
    real, closing_threads = REAL_OPEN("color=size=64x48:duration=0.2", format="lavfi"), []
    packets = real.demux()

    def demux(_stream):
        if packet := next(packets, None):
            yield packet
            raise av.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

    container = SimpleNamespace(
        streams=real.streams,
        format=real.format,
        start_time=0,
        demux=demux,
        close=lambda: closing_threads.append(threading.get_ident()),
    )
    monkeypatch.setattr(camera, "open_device", lambda _: container)
    opened = camera.Camera(CameraRequest("0"))
    assert [frame.time for frame in opened][-1] == pytest.approx(0.16)
    opened.close()
    assert (opened.error, closing_threads) == (None, [threading.get_ident()])


def test_slow_consumer_gets_latest_frame():
    consumed, captured = threading.Event(), threading.Event()

    def capture_frames():
        yield 0
        consumed.wait()
        yield from range(1, 7)  # 200 ms of a 30 fps camera
        captured.set()
        raise OSError("unplugged")

    frames = camera.iterate_latest(capture_frames())
    assert next(frames) == 0
    consumed.set()
    captured.wait()
    assert next(frames) == 6
    with pytest.raises(OSError, match="unplugged"):
        next(frames)
