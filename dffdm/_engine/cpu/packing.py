"""Lays weights out in the order that the vector kernels read them (csrc/engine/kernels.hpp)."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dffdm._native import engine
from dffdm._utils.aligned_arrays import allocate_aligned
from dffdm._utils.arrays import Array, FloatArray


class Layout(NamedTuple):
    """The parameters of an instruction set that determine the packing."""

    lanes: int
    panel_vectors: int
    byte_zero: int
    sums_in_shorts: bool

    def pad_channel_count(self, channels: int) -> int:
        return channels + -channels % self.lanes

    def pack_channel_vector(self, values: Array) -> FloatArray:
        vector = allocate_aligned((self.pad_channel_count(len(values)),))
        vector[: len(values)], vector[len(values) :] = values, 0
        return vector


class Panel(NamedTuple):
    """As in csrc/engine/kernels.hpp."""

    first_output: int
    vectors: int
    weights: int
    first_word: int
    words: int
    runs: int = 1
    quads: int = 0
    pairs: int = 0


def pad_axis(array: Array, length: int, axis: int) -> Array:
    if array.shape[axis] == length:
        return array
    result = np.zeros((*array.shape[:axis], length, *array.shape[axis + 1 :]), array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result


def concatenate_aligned(*arrays: Array) -> Array:
    """Arrays of four-byte items, flattened and concatenated, starting on a cache line."""
    flat = rest = allocate_aligned((sum(array.size for array in arrays),)).view(arrays[0].dtype)
    for array in arrays:
        rest[: array.size].reshape(array.shape)[...] = array
        rest = rest[array.size :]
    return flat


def split_into_panels(outputs: int, layout: Layout) -> list[range]:
    """Padded output channels in the fewest panels, of nearly equal width: a narrow panel reuses its loads less."""
    vectors = outputs // layout.lanes
    count = -(-vectors // layout.panel_vectors)
    edges = [-(-vectors * i // count) * layout.lanes for i in range(count + 1)]
    return [range(edges[i], edges[i + 1]) for i in range(count)]


def _pack_window_rows(weight: Array, pixel_channels: int, layout: Layout) -> Array:
    """(padded outputs, window rows, words), for an input that has `pixel_channels` with its padding."""
    padded = pad_axis(pad_axis(weight, pixel_channels, 1), layout.pad_channel_count(len(weight)), 0)
    rows = np.ascontiguousarray(padded.transpose(0, 2, 3, 1)).reshape(len(padded), weight.shape[2], -1).view(np.int8)
    return pad_axis(rows, rows.shape[2] + -rows.shape[2] % 4, 2).view(np.uint32)


def pack_dense(weight: FloatArray, pixel_channels: int, layout: Layout) -> tuple[Array, Array]:
    """Weights and panels of an ungrouped convolution. Where the input has padding to skip, each pixel is a run."""
    words = _pack_window_rows(weight, weight.shape[1], layout)
    runs = 1 if weight.shape[1] == pixel_channels else weight.shape[3]
    spans, lanes, run_words = split_into_panels(len(words), layout), layout.lanes, words.shape[2] // runs
    panels = [Panel(s.start, len(s) // lanes, s.start // lanes * words[0].size, 0, run_words, runs) for s in spans]
    return concatenate_aligned(*(words[s.start : s.stop].transpose(1, 2, 0) for s in spans)), np.array(panels, np.int32)


def pack_bytes(weight: Array, pixel_channels: int, layout: Layout) -> tuple[Array, Array, Array]:
    """Weights, panels and word order of an integer convolution."""
    words = _pack_window_rows(weight, pixel_channels, layout)
    count, blocks, panels, orders = words[0].size, [], [], []
    for index, span in enumerate(split_into_panels(len(words), layout)):
        block = np.ascontiguousarray(words[span.start : span.stop].reshape(-1, count).T)
        groups = (
            engine.group_words(block.view(np.int8))
            if layout.sums_in_shorts
            else _group_adjacent_words(*words.shape[1:])
        )
        vectors, offset = len(span) // layout.lanes, span.start // layout.lanes * count
        panels.append(Panel(span.start, vectors, offset, index * count, count, 1, *groups[1:]))
        blocks.append(block.take(groups[0], 0))
        orders.append(groups[0])
    return concatenate_aligned(*blocks), np.array(panels, np.int32), np.concatenate(orders, dtype=np.int32)


@lru_cache(1)  # called for each panel of a layer
def _group_adjacent_words(rows: int, run: int) -> tuple[Array, int, int]:
    """Like `group_words`, but each group is contiguous in a window row."""
    parts = np.split(np.arange(rows * run).reshape(rows, run), [run - run % 4, run - run % 2], 1)
    return np.concatenate(parts, None), parts[0].size // 4, parts[1].size // 2


def pack_grouped(weight: FloatArray, groups: int, layout: Layout) -> tuple[Array, Array]:
    """A panel reads the inputs of every group that it has outputs of, with zeros between the groups."""
    outputs, depth, height, width = weight.shape
    group_size = outputs // groups
    if group_size % layout.lanes == 0:
        spans = [
            range(g * group_size + s.start, g * group_size + s.stop)
            for g in range(groups)
            for s in split_into_panels(group_size, layout)
        ]
    else:
        spans = [range(start, start + layout.lanes) for start in range(0, outputs, layout.lanes)]
    blocks, panels, vectors_before = [], [], 0
    for span in spans:
        first, last = span.start // group_size, (min(span.stop, outputs) - 1) // group_size
        block = np.zeros((height, width, last - first + 1, depth, len(span)), np.float32)
        for column, output in enumerate(range(span.start, min(span.stop, outputs))):
            block[:, :, output // group_size - first, :, column] = weight[output].transpose(1, 2, 0)
        words = (last - first + 1) * depth
        panels.append(Panel(span.start, len(span) // layout.lanes, vectors_before, first * depth, words, width))
        blocks.append(block)
        vectors_before += block.size // layout.lanes
    return concatenate_aligned(*blocks), np.array(panels, np.int32)


def pack_depthwise(weight: FloatArray, layout: Layout) -> Array:
    padded = pad_axis(weight, layout.pad_channel_count(len(weight)), 0)
    return concatenate_aligned(padded.reshape(-1, layout.lanes, weight[0].size).transpose(0, 2, 1))


def pack_winograd(transformed: FloatArray, groups: int, layout: Layout) -> tuple[Array, Array]:
    """(positions, inputs of a group, outputs) as a matrix for each group and position, with shared panels."""
    depth = layout.pad_channel_count(transformed.shape[1])
    group_size = layout.pad_channel_count(transformed.shape[2] // groups)
    padded = pad_axis(pad_axis(transformed, depth, 1), group_size * groups, 2)
    spans = split_into_panels(group_size, layout)
    blocks = (
        matrix[:, g * group_size + s.start : g * group_size + s.stop]
        for g in range(groups)
        for matrix in padded
        for s in spans
    )
    words = transformed.shape[1]
    panels = [Panel(s.start, len(s) // layout.lanes, s.start // layout.lanes * depth, 0, words) for s in spans]
    return concatenate_aligned(*blocks), np.array(panels, np.int32)
