"""Scores any detector on a dataset. docs/commands.md describes the protocols."""

from dffdm.evaluation._details import Reading
from dffdm.evaluation._front_camera import FrontCameraScore, front_camera
from dffdm.evaluation._protocols import PROTOCOLS, choose
from dffdm.evaluation._reporting import as_dict, plot, table
from dffdm.evaluation._runner import Entrant, Report, evaluate, model_entrant
from dffdm.evaluation._slices import only

__all__ = [
    "PROTOCOLS",
    "Entrant",
    "FrontCameraScore",
    "Reading",
    "Report",
    "as_dict",
    "choose",
    "evaluate",
    "front_camera",
    "model_entrant",
    "only",
    "plot",
    "table",
]
