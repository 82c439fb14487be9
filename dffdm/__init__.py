"""Fast face detection for front cameras, on a CPU or through OpenCL."""

from pkgutil import extend_path, resolve_name
from typing import TYPE_CHECKING

# After `pip install .`, Python started in the checkout imports these sources; the compiled parts are the install's.
__path__ = extend_path(__path__, __name__)

from dffdm import pictures
from dffdm._geometry.blendshapes import BLENDSHAPE_NAMES
from dffdm._version import __version__ as __version__
from dffdm.detector import Detector, detect
from dffdm.errors import DataError, DeviceError, DffdmError, ImageError, ModelError, OutputExistsError
from dffdm.faces import Face, Faces
from dffdm.hiding import Hider, hide_faces
from dffdm.network import Network

if TYPE_CHECKING:  # PyInstaller also follows these imports
    from dffdm._tracking.scene import Scene
    from dffdm._video.hiding import hide_faces_in_video
    from dffdm.recognizer import Recognizer
    from dffdm.tracker import Tracker
else:
    _LAZY_MODULES = {
        "Recognizer": "recognizer",
        "Scene": "_tracking.scene",
        "Tracker": "tracker",
        "hide_faces_in_video": "_video.hiding",
    }

    def __getattr__(name: str) -> object:
        """Import on first use what detection does not need."""
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return resolve_name(f"{__name__}.{_LAZY_MODULES[name]}:{name}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY_MODULES})


__all__ = [
    "BLENDSHAPE_NAMES",
    "DataError",
    "Detector",
    "DeviceError",
    "DffdmError",
    "Face",
    "Faces",
    "Hider",
    "ImageError",
    "ModelError",
    "Network",
    "OutputExistsError",
    "Recognizer",
    "Scene",
    "Tracker",
    "detect",
    "hide_faces",
    "hide_faces_in_video",
    "pictures",
]
