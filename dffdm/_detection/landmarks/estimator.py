"""A landmark model compiled for a device."""

from typing import Any

from dffdm import modelfile
from dffdm._detection.landmarks.settings import (
    EYE_GRAPH,
    EYE_OUTPUT_CHANNELS,
    LANDMARK_GRAPH,
    OUTPUT_CHANNELS,
    LandmarkSettings,
)
from dffdm._engine import isa
from dffdm._engine.backend import Backend
from dffdm._engine.devices import get_native_network, open_backend
from dffdm._geometry.blendshapes import BLENDSHAPE_NAMES
from dffdm._image.yuv import ImageView
from dffdm._native import cascade
from dffdm._utils.settings import parse_settings
from dffdm.errors import require
from dffdm.faces import Faces


class LandmarkEstimator:
    def __init__(self, model: modelfile.Model, device: str = "auto") -> None:
        require(model.kind == "landmarks", f"details needs a landmark model, not one of kind {model.kind!r}")
        self.model, self.device = model, device
        self.settings = parse_settings(LandmarkSettings, model.settings)
        self.field_names = ["points", "poses", "eyes_open", "mouth_open", "presence", "sharpness"]
        channels = [OUTPUT_CHANNELS]
        if len(model.get_graph(LANDMARK_GRAPH).outputs) > 1:
            channels.append(len(BLENDSHAPE_NAMES))
            self.field_names.append("blendshapes")
        self.backend, network = self._open_network(LANDMARK_GRAPH, self.settings.input_size, channels)
        self.eye_backend = eye_network = None
        if eyes := self.settings.eyes:
            self.eye_backend, eye_network = self._open_network(EYE_GRAPH, eyes.input_size, [EYE_OUTPUT_CHANNELS])
            self.field_names += ["irises", "eye_gaze"]
        self.native = cascade.LandmarkEstimator(
            network, eye_network, self.settings, "blendshapes" in self.field_names, isa.get_isa_index()
        )

    def _open_network(self, name: str, size: int, channels: list[int]) -> tuple[Backend, Any]:
        graph = self.model.get_graph(name)
        shapes = graph.infer_shapes(size, size)
        is_valid = graph.input_channels == 3 and [shapes[i] for i in graph.outputs] == [(1, 1, n) for n in channels]
        require(is_valid, f"its graph {name!r} must take 3 channels and give 1x1 outputs of {channels} channels")
        backend = open_backend(graph, self.device, 1, (size, size))  # too small to gain from threads
        return backend, get_native_network(backend, size, size)

    def estimate(self, pixels: ImageView, faces: Faces) -> Faces:
        """Add the details to faces that were detected in `pixels`."""
        return Faces(self.native.estimate(pixels, faces.fields), faces.width, faces.height)

    def track(self, pixels: ImageView, faces: Faces) -> Faces:
        """Track the previous frame's faces, which have details, into `pixels`. `presence` is low for a lost one."""
        return Faces(self.native.track(pixels, faces.fields), faces.width, faces.height)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.device)
