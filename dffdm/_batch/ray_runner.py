"""Runs a batch on Ray Data."""

import logging
import os
import pickle
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

import numpy as np

from dffdm._utils import extras
from dffdm._utils.arrays import Array
from dffdm.errors import DeviceError

LOCAL = "local"
BLOCK_SIZE = 64  # images that an actor takes at a time
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_BACKEND_LOG_LEVEL": "fatal"}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name, it applies on every system
# Even with statistics off, Ray queries cloud metadata servers. A proxy without a host fails those requests unsent.
NO_HTTP = {"http_proxy": "http://", "https_proxy": "http://", "no_proxy": "", "NO_PROXY": ""}


class _Actor:
    """Unpickles the function, and so builds its detector, once."""

    def __init__(self, function: bytes) -> None:
        self._function = pickle.loads(function)

    def __call__(self, batch: dict[str, Array]) -> dict[str, Array]:
        results = [pickle.dumps(self._function(pickle.loads(item))) for item in batch["item"]]
        return {"result": np.array(results, object)}


def map_on_ray[In, Out](
    function: Callable[[In], Out], items: Sequence[In], address: str, cpu_count: int
) -> Generator[Out]:
    """Like `map`, with one actor for each CPU of the cluster. `cpu_count` is the size of a local cluster."""
    with connect_cluster(address, cpu_count) as ray:
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        actor_count = max(1, min(int(ray.cluster_resources().get("CPU", 1)), len(items)))
        block_count = max(actor_count, len(items) // BLOCK_SIZE)
        dataset = ray.data.from_items([pickle.dumps(item) for item in items], override_num_blocks=block_count)
        initial_size = actor_count if address == LOCAL else 1  # a busy cluster need not free all of its CPUs first
        pool = ray.data.ActorPoolStrategy(min_size=1, max_size=actor_count, initial_size=initial_size)
        mapped = dataset.map_batches(_Actor, fn_constructor_args=(pickle.dumps(function),), compute=pool, num_cpus=1)
        for row in mapped.iter_rows():
            yield pickle.loads(row["result"])


@contextmanager
def connect_cluster(address: str, cpu_count: int) -> Iterator[Any]:
    """Join a cluster, or start one that listens on loopback and sends no requests. Yields the module `ray`."""
    is_local = address == LOCAL
    options: dict[str, Any] = {"num_cpus": cpu_count, "include_dashboard": False} if is_local else {}
    with _set_environment(QUIET | LOOPBACK if is_local else QUIET):
        extras.import_optional("ray.data", "ray")  # Ray reads its environment on import
        import ray

        try:
            # The cluster's processes inherit NO_HTTP as they start; this process does not keep it.
            with _set_environment(NO_HTTP if is_local else {}), redirect_stdout(sys.stderr):
                session = ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (ConnectionError, ValueError) as error:
            raise DeviceError(f"cannot use Ray at {address}: {' '.join(str(error).split())}") from error
        with session:
            yield ray


@contextmanager
def _set_environment(variables: dict[str, str]) -> Iterator[None]:
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous)
