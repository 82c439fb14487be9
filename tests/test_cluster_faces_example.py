"""Runs examples/cluster_faces.py on two people's portraits."""

import json
import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image, ImageFilter
from synthetic_recognizers import write_recognizer

main = runpy.run_path(str(Path(__file__).parents[1] / "examples/cluster_faces.py"))["main"]


def run_example(directory):
    arguments = [str(directory), f"--recognizer={write_recognizer(directory / 'model.onnx')}", "--similarity=0.75"]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    return [[Path(face["file"]).stem for face in json.loads(line)] for line in result.stdout.splitlines()]


def test_faces_are_grouped_by_person_and_low_quality_is_skipped(tmp_path, astronaut, hopper):
    for name, pixels, angles in ("collins", astronaut, [0, 8]), ("hopper", hopper, [0, 5, 9]):
        for angle in angles:
            Image.fromarray(pixels).rotate(angle, Image.BICUBIC).save(tmp_path / f"{name}_{angle}.jpg")
    Image.fromarray(hopper).filter(ImageFilter.GaussianBlur(9)).save(tmp_path / "blurred.png")
    (tmp_path / "corrupt.jpg").write_bytes(b"text")
    assert run_example(tmp_path) == [["hopper_0", "hopper_5", "hopper_9"], ["collins_0", "collins_8"]]


@pytest.mark.parametrize("names", [[], ["hopper"]])
def test_fewer_than_two_faces(tmp_path, hopper, names):
    for name in names:
        Image.fromarray(hopper).save(tmp_path / f"{name}.png")
    assert run_example(tmp_path) == [[name] for name in names]
