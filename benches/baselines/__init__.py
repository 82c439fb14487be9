"""Published face detectors and landmark estimators behind one interface each. README.md lists the model files."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when onnxruntime is imported

from .detectors import DETECTORS, make_detector
from .estimators import ESTIMATORS, make_estimator
from .models import find_model

__all__ = ["DETECTORS", "ESTIMATORS", "find_model", "make_detector", "make_estimator"]
