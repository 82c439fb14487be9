"""Runs the exported models in ONNX Runtime's WebAssembly build, which is the one that browsers load."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from dffdm import Detector
from dffdm._geometry import boxes
from dffdm.export import export

SCRIPT = """
import fs from "node:fs";
import * as ort from "onnxruntime-web";
ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(fs.readFileSync("model.onnx"));
const shape = process.argv.slice(2).map(Number);
const { boxes } = await session.run({ image: new ort.Tensor("uint8", new Uint8Array(fs.readFileSync("rgb")), shape) });
console.log(JSON.stringify([...boxes.data]));
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    if not shutil.which("npm"):
        pytest.skip("needs Node 26 and npm")
    directory = tmp_path_factory.mktemp("web")
    subprocess.run(
        ["npm", "install", "--silent", "--ignore-scripts", "--prefix", directory, "onnxruntime-web"], check=True
    )
    (directory / "detect.mjs").write_text(SCRIPT)
    return directory


@pytest.mark.parametrize("model", ["front", "ssd", "alexnet"])
def test_export_matches_detector(model, project, hopper):
    (project / "model.onnx").write_bytes(export(model))
    hopper.tofile(project / "rgb")
    printed = subprocess.check_output(["node", "detect.mjs", *map(str, hopper.shape)], cwd=project)
    actual = np.float32(json.loads(printed)).reshape(-1, 4)
    assert boxes.compute_iou(actual, Detector(model, "cpu").detect(hopper).boxes).item() > 0.93
