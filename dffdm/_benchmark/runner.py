"""Lists the benchmark jobs, and runs each in a worker process."""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress

from PIL import Image, ImageDraw, ImageFilter

from dffdm import modelfile
from dffdm._benchmark import machine
from dffdm._benchmark.rows import Timing
from dffdm._benchmark.worker import FRAME_SIZE
from dffdm._engine import isa
from dffdm._engine.devices import parse_device_name
from dffdm._engine.opencl import drivers
from dffdm.errors import DeviceError

HAIR, SKIN, SHADE, BROW, PUPIL = (50, 35, 30), (215, 160, 135), (175, 125, 105), (70, 50, 40), (35, 25, 25)
PORTRAIT = [  # ellipses, back to front
    ((20, 470, 340, 800), (50, 60, 100)),
    ((135, 380, 225, 500), SHADE),
    ((70, 130, 290, 380), HAIR),
    ((85, 180, 275, 440), SKIN),
    *(((x - 26, 258, x + 26, 268), BROW) for x in (139, 221)),
    *(((x - 23, 276, x + 23, 298), SHADE) for x in (139, 221)),
    *(((x - 10, 278, x + 10, 296), PUPIL) for x in (139, 221)),
    ((160, 335, 200, 350), (160, 105, 90)),
    ((145, 375, 215, 395), (150, 70, 70)),
]


def draw_frame() -> Image.Image:
    """A synthetic face, so that every machine times the same input."""
    frame = Image.linear_gradient("L").resize(FRAME_SIZE[::-1]).point(lambda v: 200 - v // 3).convert("RGB")
    for box, color in PORTRAIT:
        ImageDraw.Draw(frame).ellipse(box, color)
    return frame.filter(ImageFilter.GaussianBlur(3))


def list_jobs(models: Sequence[str], devices: Sequence[str]) -> list[tuple[str, str, str]]:
    """Return (model, device, description) tuples. The default is every shipped model on every device."""
    has_network = {model: bool(modelfile.load(model).graphs) for model in models or modelfile.list_shipped_models()}
    descriptions = {name: text for device in devices or ["auto"] for name, text in _describe_devices(device).items()}
    if "cpu" not in descriptions and not any(has_network.values()):
        raise DeviceError(f"a model without a network runs only on the device cpu: {', '.join(has_network)}")
    return [
        (model, device, f"{device}, {description}")
        for device, description in descriptions.items()
        for model in has_network
        if device == "cpu" or has_network[model]
    ]


def _describe_devices(device: str) -> dict[str, str]:
    """Describe the devices that a name selects; "auto" selects all."""
    kind, index = parse_device_name(device)
    if kind == "reference":
        raise DeviceError("the reference checks the devices, and is not timed")
    descriptions = {} if kind == "opencl" else {"cpu": isa.get_isa_name()}
    if kind != "cpu":
        with suppress(DeviceError) if kind == "auto" else nullcontext():
            descriptions |= {each.name: each.description for each in drivers.select_devices(index)}
    return descriptions


def run_job(model: str, device: str, description: str, threads: int, seconds: float, name: str | None) -> Timing:
    frame = draw_frame().tobytes()
    job = {"model": model, "device": device, "threads": threads, "seconds": seconds, "start_time": time.time()}
    # -P keeps the working directory off the path: it may be a checkout with no extensions built.
    command = [sys.executable, "-P", "-m", "dffdm._benchmark.worker", json.dumps(job)]
    process = subprocess.run(command, input=frame, capture_output=True, check=False)
    if process.returncode:
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise DeviceError(f"the measurement ended with status {process.returncode}: {last_line}")
    metrics = json.loads(process.stdout.splitlines()[-1])
    if "failure" in metrics:
        raise DeviceError(metrics["failure"])
    labels = name or machine.get_cpu_name(), description, modelfile.locate_model(model).stem
    return Timing("measured", *labels, threads=threads if device == "cpu" else None, **metrics)
