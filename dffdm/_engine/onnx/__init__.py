"""ONNX import and export."""

from dffdm._utils import extras

extras.import_optional("onnx", "onnx")  # names the extra to install, for every module here
