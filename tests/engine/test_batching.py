"""Dynamic batching, with a fake workspace that blocks until the test completes each batch."""

from concurrent.futures import Future
from queue import Queue
from threading import Thread

import pytest
from waiting import TIMEOUT, wait_until

from dffdm._engine.opencl.batching import Batcher
from dffdm._engine.opencl.commands import BufferRef, CommandList, Launch

pytestmark = pytest.mark.opencl
COMMANDS = CommandList([Launch(None, 1, (BufferRef(0, 16),))], BufferRef(0, 16), [])


class BlockingWorkspace:
    def __init__(self):
        self.batches, self.outcomes = Queue(), Queue()

    def run(self, _command_list, batch):
        self.batches.put([name for name, _ in batch])
        if error := self.outcomes.get(timeout=TIMEOUT):
            raise error
        return [[name.upper()] for name, _ in batch]

    def wait_for_batch(self):
        return self.batches.get(timeout=TIMEOUT)


def submit_request(batcher, name):
    def run_request():
        try:
            future.set_result(batcher.run(COMMANDS, name, None))
        except BaseException as error:
            future.set_exception(error)

    future = Future()
    Thread(target=run_request, daemon=True).start()
    wait_until(lambda: any(request.inputs[0] == name for request in batcher._requests))
    return future


@pytest.mark.parametrize("error", [KeyboardInterrupt(), MemoryError()], ids=repr)
def test_leader_error_is_not_raised_in_other_requests(error):
    batcher = Batcher([workspace := BlockingWorkspace()])
    with batcher.acquire_workspace():
        futures = {name: submit_request(batcher, name) for name in "abc"}
    leader, *others = workspace.wait_for_batch()
    workspace.outcomes.put(error)
    assert sorted(workspace.wait_for_batch()) == others and len(others) == 2
    workspace.outcomes.put(None)
    assert futures[leader].exception(TIMEOUT) is error
    assert [futures[name].result(TIMEOUT) for name in others] == [[name.upper()] for name in others]


def test_completed_request_needs_no_workspace():
    batcher = Batcher([workspace := BlockingWorkspace()])
    with batcher.acquire_workspace():
        futures = {name: submit_request(batcher, name) for name in "ab"}
    _, second_item = workspace.wait_for_batch()
    batcher._idle = type(
        "AlwaysEmpty", (list,), {"append": lambda *_: None}
    )()  # as if other threads always acquired it first
    workspace.outcomes.put(None)
    assert futures[second_item].result(TIMEOUT) == [second_item.upper()]


def test_interrupted_request_is_removed_from_queue(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    batcher = Batcher([workspace := BlockingWorkspace()])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(batcher._condition, "wait_for", interrupt)
        batcher.run(COMMANDS, "a", None)
    workspace.outcomes.put(None)
    assert batcher.run(COMMANDS, "b", None) == ["B"] and workspace.wait_for_batch() == ["b"]
