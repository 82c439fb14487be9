"""Groups a graph's operations into the steps that a backend runs, for the CPU and OpenCL alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from dffdm._engine.graph import Graph
from dffdm._engine.operations import Activation, Add, Conv, Operation, Upsample
from dffdm._utils.arrays import FloatArray


@dataclass
class Step:
    """`output = operation(inputs)`, plus `residual`, then `activation`: the last two are its epilogue."""

    operation: Operation
    output: int
    residual: int | None = None
    activation: Activation | None = None
    rounding_step: FloatArray | None = None  # OpenCL's epilogue also quantizes, for the int8 convolution that reads it

    @property
    def reads(self) -> tuple[int, ...]:
        return self.operation.inputs if self.residual is None else (*self.operation.inputs, self.residual)


def fuse_operations(graph: Graph) -> list[Step]:
    """Fold each Add and activation into the Conv or Upsample that feeds it, or else into a copy."""
    readers = graph.count_readers()
    steps: list[Step] = []
    for value, operation in enumerate(graph.operations, 1):
        if not isinstance(operation, Add | Activation):
            steps.append(Step(operation, value))
            continue
        last, is_add = steps[-1] if steps else None, isinstance(operation, Add)
        is_sole_reader = last and last.output in operation.inputs and readers[last.output] == 1
        is_epilogue_full = last and (last.activation or (is_add and last.residual is not None))
        if not (last and is_sole_reader and isinstance(last.operation, Conv | Upsample)) or is_epilogue_full:
            steps.append(last := Step(make_copy(operation.inputs[0]), operation.inputs[0]))
        if is_add:
            first, second = operation.inputs
            last.residual = second if first == last.output else first
        last.output, last.activation = value, operation if isinstance(operation, Activation) else None
    return steps


def make_copy(value: int) -> Upsample:
    return Upsample(inputs=(value,), factor=1)


def assign_slots(reads: Sequence[tuple[int, ...]], writes: list[int], outputs: tuple[int, ...]) -> dict[int, int]:
    """A buffer index for each tensor, reusing those of tensors that are no longer read. Tensor 0 is in slot 0."""
    last_read = {value: index for index, values in enumerate(reads) for value in values}
    free: list[int] = []
    slots, count = {0: 0}, 1
    for index, written in enumerate(writes):
        if not free:
            free.append(count)
            count += 1
        slots[written] = free.pop()
        free += [slots[v] for v in {*reads[index], written} if last_read.get(v, index) == index and v not in outputs]
    return slots
