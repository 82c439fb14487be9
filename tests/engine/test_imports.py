import subprocess
import sys

import pytest

import dffdm


def test_detection_imports_no_tracker_recognizer_or_image_writer():
    code = """
import sys, dffdm, dffdm._image.encoding
unused = {"dffdm.tracker", "dffdm.recognizer", "dffdm._video", "PIL.PngImagePlugin", "PIL.TiffImagePlugin"}
assert not unused & sys.modules.keys(), unused & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", dffdm.__all__)
def test_exported_name_resolves_and_is_listed(name):
    assert getattr(dffdm, name) is not None
    assert name in dir(dffdm)


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'Trackers'"):
        _ = dffdm.Trackers
