import os
from functools import cache

import numpy as np
import pytest
import synthetic_scenes
from hypothesis import settings
from PIL import Image

import dffdm
from dffdm._engine.graph import Graph
from dffdm._engine.operations import Relu

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@cache
def get_opencl_error():
    try:
        dffdm.Network(Graph(4, (Relu(inputs=(0,)),), (1,)), "opencl")
    except dffdm.DeviceError as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    """Tests marked `opencl` are skipped on a machine with no working device, but never in CI."""
    if item.get_closest_marker("opencl") and not os.environ.get("CI") and get_opencl_error():
        pytest.skip(get_opencl_error())


def read_only(pixels):
    pixels = np.array(pixels)
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(scope="session")
def astronaut():
    """NASA's portrait of Eileen Collins, 512x512 RGB. Her face is near (178, 62, 270, 178)."""
    from skimage import data

    return read_only(data.astronaut())


@pytest.fixture(scope="session")
def hopper():
    """The US Navy's portrait of Grace Hopper, 512 wide and 600 high. Her face is near (172, 108, 352, 330)."""
    from matplotlib import cbook

    with cbook.get_sample_data("grace_hopper.jpg") as file:
        return read_only(Image.open(file).convert("RGB"))


@pytest.fixture(scope="session")
def crowd(astronaut, hopper):
    return read_only(synthetic_scenes.make_crowd(astronaut, hopper))


@pytest.fixture(scope="session")
def nested(hopper):
    return read_only(synthetic_scenes.make_nested_faces(hopper))
