"""Timestamp repair for files and cameras."""

import av

MAX_GAP_SECONDS = 10.0  # the ffmpeg command also treats a longer gap as a discontinuity


class TimestampRepair:
    """Modifies timestamps in place, so that those of the frames are present and strictly increasing."""

    def __init__(
        self, container: av.container.InputContainer, stream: av.VideoStream, *, is_camera: bool = False
    ) -> None:
        self._has_discontinuities = bool(container.format.flags & av.format.Flags.ts_discont.value)
        self._offset_seconds = -(container.start_time or 0) / av.time_base
        self._last_intervals: dict[int, tuple[float, float]] = {}  # by stream index
        self._use_dts = container.format.name == "avi"  # it stores no pts, and FFmpeg's estimates are out of order
        self._origin = None if is_camera or self._use_dts else 0  # None stands for the first timestamp
        self._time_base = stream.time_base
        self._default_duration = round(1 / (float(stream.guessed_rate or 25) * float(stream.time_base)))
        self._last_pts: int | None = None
        self._expected_pts = 0

    def repair_packet(self, packet: av.Packet) -> None:
        """The clock of an MPEG stream starts at any value, and restarts where recordings were concatenated."""
        if not self._has_discontinuities or packet.dts is None:
            return
        tick = float(packet.time_base)
        time = packet.dts * tick + self._offset_seconds
        last_start, last_end = self._last_intervals.get(packet.stream_index, (time, time))
        if not last_start - tick <= time <= last_end + MAX_GAP_SECONDS:
            self._offset_seconds += last_end - time
            time = last_end
        duration = (packet.duration or 0) * tick or time - last_start
        self._last_intervals[packet.stream_index] = time, time + duration
        shift = round(self._offset_seconds / tick)
        packet.dts += shift
        if packet.pts is not None:
            packet.pts += shift

    def repair_frame(self, frame: av.VideoFrame) -> None:
        timestamp = frame.dts if self._use_dts else frame.pts
        if self._origin is None:
            self._origin = timestamp or 0
        pts = self._expected_pts if timestamp is None else timestamp - self._origin
        if self._last_pts is not None:
            pts = max(pts, self._last_pts + 1)
        frame.pts = self._last_pts = pts
        frame.time_base = self._time_base
        self._expected_pts = pts + (frame.duration or self._default_duration)
