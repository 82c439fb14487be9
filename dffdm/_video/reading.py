"""Decodes every frame of a video file."""

import struct
from collections.abc import Callable, Iterator
from pathlib import Path

import av
from av.stream import Disposition

from dffdm._video.timestamps import TimestampRepair
from dffdm.errors import ImageError

COVER_ART = Disposition.attached_pic | Disposition.timed_thumbnails
DURATION_TOLERANCE = 0.25  # seconds by which a complete file may be shorter than its header states
TRANSPORT_PACKET_SIZES = (188, 192, 204)
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # the default decoders ignore WebM's alpha
MAX_PRIMING_SAMPLES = 2112  # Apple's AAC encoder delay; to skip more than this is an edit


class VideoFile:
    """Iterate once for the frames. Afterward, `error` says whether the file was truncated or corrupt."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_live = path, path.is_fifo()
        self.on_audio: Callable[[av.Packet], None] = lambda _packet: None
        self._defect: str | None = None
        self._frame_count, self._time = 0, 0.0
        self._is_priming: dict[int, bool] = {}  # by audio stream index
        try:
            # Neither the name nor a playlist inside the file may make FFmpeg access the network.
            self.container = av.open(str(path.absolute()), container_options={"protocol_whitelist": "file"})
        except OSError:
            raise
        except av.FFmpegError:
            raise ImageError(f"{path}: not a video, or truncated before its index") from None
        try:
            self.stream = self._select_stream()
        except ImageError:
            self.close()
            raise
        self.audio_streams = self.container.streams.audio
        self._timestamps = TimestampRepair(self.container, self.stream)
        self._decoder = self._create_decoder()
        self._decoder.thread_type = "AUTO"  # decoding overlaps with detection

    @property
    def error(self) -> str | None:
        end = f"it ended at {self._time:.2f} s, after {self._frame_count} frames, which were kept"
        return self._defect and f"{self.path} {self._defect}; {end}"

    def __iter__(self) -> Iterator[av.VideoFrame]:
        for frame in self._decode_frames():
            self._timestamps.repair_frame(frame)
            if frame.is_corrupt:
                self._defect = "has corrupt frames"
            self._frame_count += 1
            self._time = frame.time or 0.0
            yield frame
        if not self._frame_count:
            raise ImageError(f"{self.path}: no frame can be decoded")

    def close(self) -> None:
        self.container.close()

    def _select_stream(self) -> av.VideoStream:
        streams = [stream for stream in self.container.streams.video if not stream.disposition & COVER_ART]
        if not streams or self.container.format.name == "tty":  # FFmpeg can render a text file
            raise ImageError(f"{self.path}: no video stream")
        best = self.container.streams.best("video")
        stream = max(streams, key=lambda stream: (stream.frames != 1, stream is best))  # cover art may be unmarked
        if stream.codec_context is None:
            raise ImageError(f"{self.path}: FFmpeg cannot decode the video codec; convert it to H.264 first")
        return stream

    def _create_decoder(self) -> av.VideoCodecContext:
        default = self.stream.codec_context
        if default.name not in ALPHA_DECODERS or "alpha_mode" not in map(str.lower, self.stream.metadata):
            return default
        decoder = av.CodecContext.create(ALPHA_DECODERS[default.name], "r")
        assert isinstance(decoder, av.VideoCodecContext)
        decoder.color_primaries, decoder.color_trc = default.color_primaries, default.color_trc
        return decoder

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        end_time, is_truncated = 0.0, False
        corrupt_packet = None
        try:
            for packet in self.container.demux():
                if not packet.size:
                    continue
                is_truncated = packet.is_corrupt  # as the last packet of a truncated file is
                if packet.pts is not None:
                    end_time = max(end_time, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
                if packet.stream in self.audio_streams:
                    self._timestamps.repair_packet(packet)
                    if not self._is_removed_by_edit_list(packet):
                        self.on_audio(packet)
                elif packet.stream_index == self.stream.index:
                    self._timestamps.repair_packet(packet)
                    # An error in the last packet would lose the frames that the decoder's threads still hold.
                    if corrupt_packet is not None:
                        yield from self._decode_packet(corrupt_packet)
                    corrupt_packet = packet if packet.is_corrupt else None
                    if not packet.is_corrupt:
                        yield from self._decode_packet(packet)
        except av.FFmpegError:
            is_truncated = True
        yield from self._decode_packet(None)
        duration = (self.container.duration or 0) / av.time_base
        tolerance = max(DURATION_TOLERANCE, 1 / float(self.stream.average_rate or 25))
        if self.container.duration_estimation_method == "stream" and 0 < end_time < duration - tolerance:
            self._defect = f"is truncated, and should last {duration:.2f} s"
        elif is_truncated or self._has_incomplete_end():
            self._defect = "is truncated"

    def _decode_packet(self, packet: av.Packet | None) -> Iterator[av.VideoFrame]:
        try:
            yield from self._decoder.decode(packet)
        except av.FFmpegError:
            self._defect = "has corrupt frames"

    def _is_removed_by_edit_list(self, packet: av.Packet) -> bool:
        """The encoder's priming packets are marked as discarded too, but the first audible packet depends on them."""
        index = packet.stream_index
        if index not in self._is_priming:
            skip_data = bytes(packet.get_sidedata("skip_samples")) if packet.has_sidedata("skip_samples") else bytes(4)
            self._is_priming[index] = 0 < struct.unpack_from("<I", skip_data)[0] <= MAX_PRIMING_SAMPLES
        self._is_priming[index] &= packet.is_discard
        return packet.is_discard and not self._is_priming[index]

    def _has_incomplete_end(self) -> bool:
        """For the formats that state no duration."""
        if not self.path.is_file():
            return False
        size = self.path.stat().st_size
        if self.container.format.name == "gif":
            with self.path.open("rb") as file:
                file.seek(max(size - 4096, 0))
                return not file.read().rstrip(b"\0\r\n ").endswith(b";")
        return self.container.format.name == "mpegts" and all(size % length for length in TRANSPORT_PACKET_SIZES)
