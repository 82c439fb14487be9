"""FFmpeg's filters, one frame at a time."""

import av
from av.filter import Graph

from dffdm.errors import ImageError


class FilterGraph:
    """Keeps its graph while the filters and the frame format stay the same.

    Unlike `reformat`, a graph reuses its memory, and page faults cost several times the conversion itself.
    """

    def __init__(self) -> None:
        self._chain: list[str] = []

    def apply(self, frame: av.VideoFrame, *filters: str) -> av.VideoFrame:
        """Each filter is written as on FFmpeg's command line."""
        source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
        chain = [f"buffer={source}:colorspace={frame.colorspace}:range={frame.color_range}", *filters, "buffersink"]
        cached_chain, self._chain = self._chain, []  # an error or Ctrl-C may leave the graph broken, or a frame in it
        try:
            if chain != cached_chain:
                self._graph = Graph()
                self._graph.threads = 1
                nodes = [self._graph.add(*description.split("=", 1)) for description in chain]
                self._graph.link_nodes(*nodes).configure()
            self._graph.vpush(frame)
            filtered, self._chain = self._graph.vpull(), chain
            return filtered
        except av.FFmpegError as error:
            reason = f"FFmpeg cannot convert this video's color space ({error.strerror})"
            raise ImageError(f"{reason}; convert it to BT.709 first") from error
