"""Calibrates, paces and sends the target's state for each tracked frame."""

import socket
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np

from dffdm._avatar.protocols import PROTOCOLS
from dffdm._avatar.state import AvatarState, Measurement, compute_median, measure_face
from dffdm._tracking.clock import Clock
from dffdm.errors import DffdmError

DEFAULT_HOST = "127.0.0.1"
CALIBRATION_DURATION = 1.0  # seconds with a visible target
FADE_DURATION = 0.3  # seconds to neutral when the target is lost, and back when it is found


class Destination(NamedTuple):
    protocol: str
    host: str
    port: int


def parse_destination(text: str) -> Destination:
    """From PROTOCOL[://[HOST][:PORT]]."""
    protocol, _, address = text.partition("://")
    if protocol not in PROTOCOLS:
        raise ValueError(f"the protocol must be one of {', '.join(PROTOCOLS)}, not {protocol!r}")
    try:
        url = urlsplit(f"//{address}")
        is_valid = url.netloc == address and url.username is None and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError(f"the address must be HOST:PORT, with a port from 1 to 65535, not {address!r}")
    return Destination(protocol, url.hostname or DEFAULT_HOST, url.port or PROTOCOLS[protocol].default_port)


class AvatarSender:
    """`warn` gets the first error of the socket, after which sending continues."""

    def __init__(self, destination: Destination, warn: Callable[[str], None]) -> None:
        try:
            addresses = socket.getaddrinfo(destination.host, destination.port, type=socket.SOCK_DGRAM)
        except (OSError, UnicodeError) as error:
            raise DffdmError(f"the host {destination.host!r} cannot be resolved: {error}") from error
        # Receivers often listen on IPv4 only, and "localhost" may resolve to ::1 first.
        family, *_, address = min(addresses, key=lambda entry: entry[0] != socket.AF_INET)
        self._address: tuple[Any, ...] = address
        self._socket = socket.socket(family, socket.SOCK_DGRAM)
        self._encode = PROTOCOLS[destination.protocol].encode
        self._warn, self._has_warned = warn, False
        self._clock = Clock()
        self._time = 0.0
        self._start_time: float | None = None
        self._samples: list[Measurement] = []
        self._sampled_duration = 0.0
        self._state = AvatarState(np.zeros(3), np.zeros(3), np.zeros(2), {})
        self._gain = 0.0

    def send_frame(self, record: dict[str, Any], is_live: bool) -> None:
        """`record` is `Scene.to_dict` and "time". Unless the source `is_live`, this blocks until that time."""
        previous_time, self._time = self._time, self._clock.advance(record["time"])
        step = self._time - previous_time
        target = next((face for face in record["faces"] if face["id"] == record["target"]), None)
        if target:
            self._update_state(measure_face(target, record["width"], record["height"]), step)
        self._gain = min(max(self._gain + (step if target else -step) / FADE_DURATION, 0), 1)
        if self._start_time is None:
            self._start_time = monotonic() - self._time
        if not is_live:
            sleep(max(self._start_time + self._time - monotonic(), 0))
        self._send_state(self._state.scale(self._gain))

    def close(self) -> None:
        """Send the neutral state, because a receiver holds the last one."""
        with self._socket:
            if self._samples:
                self._send_state(self._state.scale(0))

    def _update_state(self, measurement: Measurement, step: float) -> None:
        if self._sampled_duration < CALIBRATION_DURATION:
            self._sampled_duration += step
            self._samples.append(measurement)
            self._neutral = compute_median(self._samples)
        self._state = measurement.subtract(self._neutral)

    def _send_state(self, state: AvatarState) -> None:
        try:
            for datagram in self._encode(state, self._time):
                self._socket.sendto(datagram, self._address)
        except OSError as error:  # the network or the host may come back
            if not self._has_warned:
                self._warn(f"Cannot send to {self._address[0]} port {self._address[1]}: {error}")
            self._has_warned = True
