"""Encodes a video with the timestamps, audio and display metadata of its source, and no other metadata."""

import io
import itertools
import shutil
from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Self

import av
from av.codec.context import Flags
from av.video.frame import PictureType
from av.video.reformatter import ColorRange

from dffdm._utils.interrupts import defer_interrupts
from dffdm._utils.outputs import check_output, create_output
from dffdm._utils.resume import ResumeState
from dffdm._video import metadata
from dffdm._video.camera import Camera
from dffdm._video.checkpoint import Checkpoint
from dffdm._video.display import DisplayFrame
from dffdm._video.output_format import OutputFormat
from dffdm._video.reading import VideoFile
from dffdm.errors import ImageError

SUFFIXES = (".mp4", ".mov", ".mkv", ".webm")  # the containers that keep timestamps and a rotation
H264 = ("libx264", {"preset": "veryfast", "crf": "20"})
HEVC = ("libx265", {"preset": "superfast", "crf": "20"})  # for HDR, because few players decode 10-bit H.264
VP9 = ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "7", "crf": "28", "b": "0"})
FIELD_ORDERS = {"tff": 2, "bff": 3}  # AVFieldOrder
# The muxer expects packets as the encoder returns them: with start codes, and without parameter sets.
RESUME_FILTERS = {
    "h264": "h264_mp4toannexb,filter_units=remove_types=7|8",
    "hevc": "hevc_mp4toannexb,filter_units=remove_types=32-34",
}
INTERRUPTS = (KeyboardInterrupt, BrokenPipeError)


class VideoWriter:
    """A context manager. The output appears when the block ends, or when an interrupt ends a live source.

    Any other interrupt leaves a partial video: at `path`, or beside it if `path` holds an older file.
    A writer with the same `state` takes all frames again, and copies the packets of those that were encoded.

    Subclasses call `_write_frame` under `defer_interrupts`, since a lost packet would corrupt the frames after it.

    Attributes:
        saved_path: the complete or partial video, after the block.
        warnings: what the output lacks.
    """

    def __init__(self, path: Path, source: VideoFile | Camera, state: ResumeState | None, *, overwrite: bool) -> None:
        if path.suffix.lower() not in SUFFIXES:
            raise ValueError(f"the output's name must end in {', '.join(SUFFIXES)}")
        self._path, self._source = path, source
        self._source_paths = [source.path] if source.path else []
        self.checkpoint = Checkpoint(state)
        self._overwrite = overwrite or self.checkpoint.partial_path == path
        try:
            check_output(path, overwrite=self._overwrite, sources=self._source_paths)
        except Exception:
            self.checkpoint.close()
            raise
        self.saved_path: Path | None = None
        self.is_resumable = False
        self.warnings: set[str] = set()
        self._output, self._resources = ExitStack(), ExitStack()
        self._is_open, self._frame_count = False, 0
        self._early_audio: list[av.Packet] = []
        self._durations: dict[int | None, int] = {}  # by pts
        source.on_audio = self._write_audio

    @property
    def _is_resuming(self) -> bool:
        """The next frame is in the partial video, so its pixels are not used."""
        return self._frame_count < self.checkpoint.frame_count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        final_count = self._frame_count  # the masks of the queued frames depend on later frames
        previous = self.checkpoint.partial_path
        is_partial = error is not None and not self._source.is_live
        try:
            with defer_interrupts(), closing(self.checkpoint):
                with self._output:
                    with self._resources:
                        if error and (not isinstance(error, INTERRUPTS) or not self._is_open or self._is_resuming):
                            raise error
                        if not self._is_open:
                            return
                        self._flush()
                    if error and is_partial and self._path.is_file() and self._path != previous:
                        self._save_checkpoint(self._move_beside_output(), final_count)
                        raise error  # so that `create_output` leaves the older file
                if is_partial:
                    self._save_checkpoint(self._path, final_count)
                else:
                    self.saved_path = self._path
                    self.checkpoint.remove()
                if previous and previous != self._path:
                    previous.unlink(missing_ok=True)
        except av.FFmpegError as ffmpeg_error:
            raise ImageError(f"{self._path}: {ffmpeg_error.strerror}") from ffmpeg_error

    def _move_beside_output(self) -> Path:
        previous = self.checkpoint.partial_path
        names = (self._path.with_stem(f"{self._path.stem}.partial{number or ''}") for number in itertools.count())
        path = previous or next(name for name in names if not name.exists())
        with create_output(path, overwrite=path == previous) as temporary:
            shutil.move(self._temporary, temporary)  # which keeps its permissions
        return path

    def _save_checkpoint(self, path: Path, frame_count: int) -> None:
        self.saved_path = path
        self.is_resumable = self.checkpoint.save(path, frame_count)

    def _open(self, first: DisplayFrame) -> None:
        is_webm = self._path.suffix.lower() == ".webm"
        self._format = OutputFormat(first, is_webm)
        if is_webm and self._format.is_hdr:
            self.warnings.add(f"{self._path} has 8 bits and no light levels; .mp4, .mov and .mkv keep HDR")
        output = create_output(self._path, overwrite=self._overwrite, sources=self._source_paths)
        self._temporary = self._output.enter_context(output)
        is_spherical = "spherical" in self._source.stream.codec_context.coded_side_data
        use_mp4 = is_spherical and self._path.suffix.lower() == ".mov"  # the MOV muxer omits the projection boxes
        self._container = av.open(str(self._temporary.absolute()), "w", "mp4" if use_mp4 else None)
        self._resources.callback(self._close_container)
        if partial_path := self.checkpoint.partial_path:
            self._partial_packets = self._resources.enter_context(closing(_read_packets(partial_path)))
        self._add_video_stream(first.frame, *(VP9 if is_webm else HEVC if self._format.is_hdr else H264))
        self._audio_streams = {}
        for audio in self._source.audio_streams:
            if _can_mux(self._container.format.name, audio):
                stream = self._audio_streams[audio.index] = self._container.add_stream_from_template(audio)
                stream.disposition = audio.disposition
                if audio.language:
                    stream.metadata["language"] = audio.language
            else:
                self._warn_of_lost_audio()
        self._is_open = True

    def _add_video_stream(self, first: av.VideoFrame, encoder_name: str, options: dict[str, str]) -> None:
        source, output_format, transform = self._source.stream, self._format, self._format.transform
        side_data = source.codec_context.coded_side_data
        stream: av.stream.Stream
        if template := metadata.open_projection_template(side_data, encoder_name):
            with template:
                stream = self._container.add_stream_from_template(template.streams.video[0], opaque=False)
            self._container.container_options["strict"] = "unofficial"  # as MP4's projection boxes are
        else:
            stream = self._container.add_stream(encoder_name)
            if "spherical" in side_data:
                self.warnings.add(f"{self._path} lacks the projection tag, which is not equirectangular or cubemap")
        assert isinstance(stream, av.VideoStream)
        self._stream, encoder = stream, stream.codec_context
        encoder.options = dict(options)
        if encoder_name == "libx265":
            encoder.options["x265-params"] = "log-level=none" + metadata.format_x265_light_levels(first)
            encoder.codec_tag = "hvc1"  # Apple's players require it
        stream.time_base = encoder.time_base = source.time_base
        encoder.framerate = source.average_rate or 30
        if transform.matrix:
            stream.set_display_matrix(transform.matrix)
        encoder.width, encoder.height, encoder.pix_fmt = transform.width, transform.height, output_format.pixel_format
        encoder.sample_aspect_ratio = transform.sample_aspect_ratio
        encoder.colorspace, encoder.color_range = output_format.colorspace, ColorRange.MPEG
        encoder.color_primaries, encoder.color_trc = first.color_primaries, first.color_trc
        if output_format.field_order:
            encoder.flags |= Flags.interlaced_dct
            encoder.field_order = FIELD_ORDERS[output_format.field_order]
        encoder.flags |= Flags.global_header
        encoder.thread_type = "AUTO"
        encoder.max_b_frames = 0  # with reordered frames, MP4 misstates the duration of a variable-rate video
        encoder.open()

    def _write_frame(self, frame: av.VideoFrame) -> None:
        frame.time_base = self._stream.codec_context.time_base
        frame.pict_type = PictureType.NONE  # or the encoder would follow the source's frame types
        self._durations[frame.pts] = frame.duration
        if self._is_resuming:
            # No frame is reordered, so none refers to a later one. The encoder then starts with a key frame.
            packet = next(self._partial_packets)
            packet.stream, packet.time_base = self._stream, frame.time_base
            packet.pts = packet.dts = frame.pts  # the container may have rounded or shifted it
            self._mux_video([packet])
        else:
            self._mux_video(self._stream.encode(frame))
        self._frame_count += 1
        while self._early_audio:
            self._write_audio(self._early_audio.pop(0))

    def _write_audio(self, packet: av.Packet) -> None:
        if not self._frame_count:  # the header needs the first frame's size and rotation
            self._early_audio.append(packet)
        elif packet.stream_index in self._audio_streams and packet.dts is not None:
            packet.stream = self._audio_streams[packet.stream_index]
            try:
                self._container.mux(packet)
            except av.FFmpegError:  # such as a backward timestamp; a disk error recurs with the next frame
                self._warn_of_lost_audio()

    def _warn_of_lost_audio(self) -> None:
        self.warnings.add(f"{self._path} lacks audio that could not be copied into it; .mkv supports most codecs")

    def _mux_video(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, 0)  # or the last frame would have no duration
            self._container.mux(packet)

    def _flush(self) -> None:
        self._mux_video(self._stream.encode(None))
        self._container.close()

    def _close_container(self) -> None:
        with suppress(av.FFmpegError):  # the first error is the one to report
            self._container.close()


def _read_packets(path: Path) -> Generator[av.Packet]:
    options = {"ignore_editlist": "1"} if path.suffix.lower() in (".mp4", ".mov") else {}  # or negative pts are skipped
    with av.open(str(path.absolute()), container_options=options) as container:
        stream = container.streams.video[0]
        bitstream_filter = av.BitStreamFilterContext(RESUME_FILTERS.get(stream.codec_context.name, "null"), stream)
        for packet in container.demux(stream):
            if packet.size:
                yield from bitstream_filter.filter(packet)
    raise ImageError(f"{path} lacks frames that were written to it; delete it to restart")


def _can_mux(container_format: str, audio: av.AudioStream) -> bool:
    """`supported_codecs` is not enough: MOV lists Opus and FLAC, and then rejects them in its header."""
    with suppress(av.FFmpegError, ValueError), av.open(io.BytesIO(), "w", container_format) as container:
        container.add_stream_from_template(audio)
        container.start_encoding()
        return True
    return False
