"""The C++ backend."""

from functools import lru_cache, partial

from dffdm._engine import isa
from dffdm._engine.backend import sum_by_stage
from dffdm._engine.cpu.lowering import Lowering
from dffdm._engine.cpu.packing import Layout
from dffdm._engine.graph import Graph
from dffdm._native import engine
from dffdm._utils.arrays import FloatArray, ImageArray

PLAN_CACHE_SIZE = 64  # a plan is a few kilobytes of offsets


class CpuBackend:
    device = "cpu"

    def __init__(self, graph: Graph, thread_pool: engine.ThreadPool) -> None:
        self.graph, isa_index = graph, isa.get_isa_index()
        self._lowered = lowered = Lowering(graph, Layout(*engine.layout(isa_index)))
        program = engine.Program(isa_index, thread_pool, lowered.values, lowered.instructions, lowered.outputs)
        # No reference back to self, so that dropping the backend ends its threads at once.
        self.get_plan = lru_cache(PLAN_CACHE_SIZE)(partial(_create_plan, lowered, program))

    def run(self, x: FloatArray) -> list[FloatArray]:
        return self.get_plan(*x.shape[:2]).run(x)

    def run_pixels(self, pixels: ImageArray, mean: tuple[float, float, float], gain: float) -> list[FloatArray]:
        return self.get_plan(*pixels.shape[:2]).run_pixels(pixels, mean, gain)

    def time_stages(self, x: FloatArray) -> dict[str, float]:
        kernels = (instruction.kernel for instruction in self._lowered.instructions)
        return sum_by_stage(zip(kernels, self.get_plan(*x.shape[:2]).time_instructions(x), strict=True))


def _create_plan(lowered: Lowering, program: engine.Program, height: int, width: int) -> engine.Plan:
    shapes = lowered.graph.infer_shapes(height, width)
    sources = ((shapes[value.shape_source], value.extra) for value in lowered.values)
    return engine.Plan(program, [(shape.height + extra[0], shape.width + extra[1]) for shape, extra in sources])
