"""Host post-processing in NumPy: reshapes and similar operators after the last layer, with results of any rank."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dffdm._engine.array_operators import OPERATORS
from dffdm._utils.arrays import Array, FloatArray
from dffdm.errors import ModelError, require

NCHW = tuple("nchw")


@dataclass(frozen=True)
class OutputView:
    """One of the graph's outputs, rearranged. Each axis holds some of n, c, h and w: Flatten gives ("n", "chw")."""

    output: int
    axes: tuple[str, ...]

    def __post_init__(self) -> None:
        require(sorted(self.order) == sorted(NCHW), f"an output cannot have the axes {self.axes}")

    @property
    def order(self) -> str:
        """All four letters. Those that no axis holds come last, and must have a length of 1."""
        used = "".join(self.axes)
        return used + "".join(letter for letter in NCHW if letter not in used)

    def arrange(self, x: FloatArray) -> FloatArray:
        lengths = dict(zip(NCHW, x.shape, strict=True))
        shape = [math.prod(lengths[letter] for letter in axis) for axis in self.axes]
        return x.transpose([NCHW.index(letter) for letter in self.order]).reshape(shape)


@dataclass(frozen=True)
class Call:
    operator: str  # a key of OPERATORS
    inputs: tuple[int | None, ...]  # the indices of earlier entries
    attributes: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Postprocess:
    entries: tuple[OutputView | Call | Array, ...]  # in execution order; an array is a constant
    outputs: tuple[int, ...]  # indices of entries
    batch_size: int = 0  # at export, or 0 for any. With 1, it runs once for each image

    def validate(self, output_count: int) -> None:
        is_in_range = all(index in range(len(self.entries)) for index in self.outputs)
        require(self.outputs and is_in_range, f"postprocess outputs must be indices of its entries, not {self.outputs}")
        for index, entry in enumerate(self.entries):
            if isinstance(entry, OutputView):
                require(entry.output in range(output_count), f"postprocess entry {index} reads no graph output")
            elif isinstance(entry, Call):
                require(entry.operator in OPERATORS, f"postprocess has the unknown operator {entry.operator!r}")
                later = [source for source in entry.inputs if source is not None and source not in range(index)]
                require(not later, f"postprocess entry {index} reads entries {later}, which are not computed yet")

    def __call__(self, outputs: Sequence[FloatArray]) -> list[FloatArray]:
        """From the graph's outputs as NCHW."""
        keeps_batch_axis = all(isinstance(entry, OutputView) and entry.axes[:1] == ("n",) for entry in self.entries)
        if keeps_batch_axis or self.batch_size in (0, len(outputs[0])):
            return self._run(outputs)
        require(
            self.batch_size == 1,
            f"the network's postprocessing was exported for batches of {self.batch_size}, not {len(outputs[0])}",
        )
        per_image = [self._run([output[i : i + 1] for output in outputs]) for i in range(len(outputs[0]))]
        return [np.concatenate(x) if x[0].shape[:1] == (1,) else np.stack(x) for x in zip(*per_image, strict=True)]

    def _run(self, outputs: Sequence[FloatArray]) -> list[FloatArray]:
        values: list[Array] = []
        try:
            with np.errstate(all="ignore"):
                for entry in self.entries:
                    if isinstance(entry, Call):
                        inputs = (None if i is None else values[i] for i in entry.inputs)
                        values.append(np.asarray(OPERATORS[entry.operator](*inputs, **entry.attributes)))
                    else:
                        values.append(entry.arrange(outputs[entry.output]) if isinstance(entry, OutputView) else entry)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            failed = self.entries[len(values)]
            name = failed.operator if isinstance(failed, Call) else "Reshape"
            raise ModelError(f"the network's final {name} cannot take an input of this size: {error}") from None
        return [values[i] for i in self.outputs]
