"""Opens cameras through V4L2, AVFoundation and DirectShow. FFmpeg lists their modes only in its log."""

import re
import sys
from contextlib import suppress
from typing import NamedTuple

import av
import av.logging
from av.container import InputContainer

from dffdm._video.camera_modes import CameraRequest, Mode
from dffdm.errors import DeviceError

FALLBACK_SIZE = 640, 480  # USB 2 carries this uncompressed at 30 fps
MAX_ATTEMPTS = 3


class CameraInfo(NamedTuple):
    name: str
    address: str  # for FFmpeg; two cameras may share a name


def list_cameras() -> list[CameraInfo]:
    """In the system's order. On Linux, cameras are opened by path and are not listed."""
    if sys.platform == "win32":
        # PyAV's enumerate_input_devices fails here on a computer with no microphone.
        log = _capture_log("video=none", "dshow", list_devices="true")
        matches = re.findall(r'^"(.*)" \((.*)\)\n +Alternative name "(.*)"', log, re.MULTILINE)
        return [CameraInfo(name, f"video={device_id}") for name, kinds, device_id in matches if kinds != "audio"]
    if sys.platform == "darwin":
        return [
            CameraInfo(device.description.partition("[uid:")[0].strip(), f"{device.name}:none")
            for device in av.enumerate_input_devices("avfoundation")
            if "video" in device.media_types and not device.description.startswith("Capture screen ")
        ]
    return []


def is_camera_name(name: str) -> bool:
    return any(camera.name.casefold() == name.casefold() for camera in list_cameras())


def open_device(request: CameraRequest) -> InputContainer:
    if sys.platform == "win32":
        return _open_directshow(_resolve_address(request.name), request)
    if sys.platform == "darwin":
        return _open_avfoundation(_resolve_address(request.name), request)
    return _open_v4l2(f"/dev/video{request.name}" if request.name.isdecimal() else request.name, request)


def get_mode(container: InputContainer) -> Mode:
    """AVFoundation states no rate, and has the one that it was opened with."""
    stream = container.streams.video[0]
    rate = stream.average_rate or float(container.options.get("framerate", "0"))
    return Mode(stream.codec_context.width, stream.codec_context.height, float(rate))


def _resolve_address(name: str) -> str:
    cameras = list_cameras()
    for index, camera in enumerate(cameras):
        if name.casefold() in (str(index), camera.name.casefold()):
            return camera.address
    listing = ", ".join(f'{index} is "{camera.name}"' for index, camera in enumerate(cameras))
    raise DeviceError(f"there is no camera {name}; {listing or 'none was detected'}")


def _open_avfoundation(address: str, request: CameraRequest) -> InputContainer:
    """It lists its modes when a size is rejected, and runs a mode only at its highest rate."""
    log = _capture_log(address, "avfoundation", video_size="1x1")
    matches = re.findall(r"(\d+)x(\d+)@\[\S+ ([\d.]+)\]fps", log)
    modes = request.rank_modes(Mode(int(width), int(height), float(rate)) for width, height, rate in matches)
    return _open_first(
        address, "avfoundation", [_format_options(mode) for mode in modes[:MAX_ATTEMPTS] or [request.target]]
    )


def _open_directshow(address: str, request: CameraRequest) -> InputContainer:
    """Each mode is a range of sizes and rates."""
    log, modes = _capture_log(address, "dshow", list_options="true"), []
    for limits in re.findall(r"min s=(\d+)x(\d+) fps=([\d.]+) max s=(\d+)x(\d+) fps=([\d.]+)", log):
        ranges = zip(map(float, limits[:3]), request.target, map(float, limits[3:]), strict=True)
        width, height, rate = (sorted(low_target_high)[1] for low_target_high in ranges)
        modes.append(Mode(int(width), int(height), rate))
    attempts = []
    for mode in request.rank_modes(modes)[:MAX_ATTEMPTS]:
        # The log's rate is rounded, and may lie just outside the range. Without one, the mode has its own.
        attempts += [_format_options(mode), {"video_size": _format_options(mode)["video_size"]}]
    return _open_first(address, "dshow", [*attempts, {}])


def _open_v4l2(path: str, request: CameraRequest) -> InputContainer:
    """It does not list its rates, and substitutes the nearest mode, so several requests are tried.

    FFmpeg prefers uncompressed frames, of which USB 2 carries only 10 fps at 720p.
    """
    target = request.target
    attempts = [_format_options(target), _format_options(target) | {"input_format": "mjpeg"}]
    attempts += [] if request.size else [_format_options(Mode(*FALLBACK_SIZE, target.rate))]
    candidates, errors = [], []
    for options in attempts:
        try:
            container = av.open(path, format="v4l2", options=options)
        except av.FFmpegError as error:
            errors.append(error)
            continue
        mode = get_mode(container)
        if CameraRequest(path, target[:2], target.rate).is_met_by(mode):
            return container
        container.close()
        candidates.append((request.compute_cost(mode), options))
    if not candidates:
        raise errors[0]
    return av.open(path, format="v4l2", options=min(candidates, key=lambda candidate: candidate[0])[1])


def _format_options(mode: Mode) -> dict[str, str]:
    return {"video_size": f"{mode.width}x{mode.height}", "framerate": f"{mode.rate:g}"}


def _open_first(address: str, driver: str, attempts: list[dict[str, str]]) -> InputContainer:
    for options in attempts[:-1]:
        with suppress(av.FFmpegError):
            return av.open(address, format=driver, options=options)
    return av.open(address, format=driver, options=attempts[-1])


def _capture_log(address: str, driver: str, **options: str) -> str:
    """FFmpeg's log of an attempt to open the device with `options`."""
    level = av.logging.get_level()
    av.logging.set_level(av.logging.INFO)
    try:
        with av.logging.Capture() as log, suppress(av.FFmpegError):
            av.open(address, format=driver, options=options).close()
    finally:
        av.logging.set_level(level)
    return "".join(text for _, _, text in log)
