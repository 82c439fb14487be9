"""Dynamic batching: requests that wait for a busy device run as one batch. None is delayed to fill a batch."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from dffdm._engine.opencl.commands import CommandList, HostLrn
from dffdm._engine.opencl.workspace import Workspace
from dffdm._utils.arrays import Array, FloatArray

MAX_BATCH_SIZE = 8
MAX_BATCH_FLOATS = 1 << 22  # per buffer; a larger image saturates a device by itself


@dataclass(eq=False)
class _Request:
    command_list: CommandList
    inputs: tuple[Array, FloatArray]  # the data and its normalization
    leader: _Request | None = None  # runs its batch; if the leader fails, this request is pending again
    outputs: list[FloatArray] | None = None


class Batcher:
    """An error or an interrupt is raised only in the thread where it occurred."""

    def __init__(self, workspaces: list[Workspace]) -> None:
        self._idle = workspaces  # a stack, so that a single thread reuses one workspace
        self._workspace_count = len(workspaces)
        self._requests: list[_Request] = []
        self._condition = threading.Condition()

    @contextmanager
    def acquire_workspace(self) -> Iterator[Workspace]:
        with self._condition:
            self._condition.wait_for(lambda: self._idle)
            workspace = self._idle.pop()
        try:
            yield workspace
        finally:
            self._update_and_notify(self._idle.append, workspace)

    def run(self, command_list: CommandList, data: Array, normalization: FloatArray) -> list[FloatArray]:
        request = _Request(command_list, (data, normalization))
        with ExitStack() as cleanup:
            with self._condition:
                self._requests.append(request)
                cleanup.callback(self._update_and_notify, self._requests.remove, request)
                self._condition.wait_for(lambda: request.outputs or (self._idle and self._is_pending(request)))
                if request.outputs:
                    return request.outputs
                workspace = cleanup.enter_context(self.acquire_workspace())
                batch = self._claim_batch(request)
            results = workspace.run(command_list, [member.inputs for member in batch])
            for member, outputs in zip(batch, results, strict=True):
                member.outputs, member.leader = outputs, None
            return results[0]

    def close(self, timeout: float) -> None:
        """Wait for the running batches, and start no more."""
        with self._condition:
            self._condition.wait_for(lambda: len(self._idle) == self._workspace_count, timeout)
            self._idle.clear()

    def _claim_batch(self, leader: _Request) -> list[_Request]:
        command_list = leader.command_list
        pending = filter(self._is_pending, self._requests)
        batch = [leader, *(other for other in pending if other is not leader and other.command_list is command_list)]
        if len(batch) > 1:
            has_host_lrn = any(isinstance(command, HostLrn) for command in command_list.commands)
            max_size = min(max(MAX_BATCH_FLOATS // command_list.pitch, 1), MAX_BATCH_SIZE)
            del batch[1 if has_host_lrn else max_size :]
        for member in batch:
            member.leader = leader
        return batch

    def _is_pending(self, request: _Request) -> bool:
        return request.leader not in self._requests and not request.outputs

    def _update_and_notify(self, update: Callable[[Any], None], item: object) -> None:
        with self._condition:
            update(item)
            self._condition.notify_all()
