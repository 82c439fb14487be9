"""Runs `dffdm track`, and checks its lines for the face of the `face_image` fixture."""

import json

import numpy as np
from click.testing import CliRunner

from dffdm._cli import main

FACE_BOX = (114, 62, 206, 178)
VARIABLE_TIMESTAMPS = [0, 40, 80, 300, 310, 700, 1500, 1540]  # milliseconds


def track(*arguments):
    result = CliRunner().invoke(main, ["track", *map(str, arguments)], catch_exceptions=False)
    return result, [json.loads(line) for line in result.stdout.splitlines()]


def assert_one_face(lines):
    assert lines
    for line in lines:
        assert (line["width"], line["height"], line["target"], line["present"]) == (320, 240, 1, True)
        np.testing.assert_allclose([face["box"] for face in line["faces"]], [FACE_BOX], atol=20)
