"""tools/remove_blocks.py"""

from dataclasses import replace
from pathlib import Path
from runpy import run_path

import numpy as np
from click.testing import CliRunner

import dffdm
from dffdm import modelfile

TOOL = run_path(str(Path(__file__).parents[1] / "tools/remove_blocks.py"))


def run_tool(*arguments):
    return CliRunner().invoke(TOOL["main"], list(map(str, arguments)))


def test_removing_blocks_equals_zeroing_their_branches(tmp_path):
    assert run_tool("front", tmp_path / "pruned", 1, 2, 4).exit_code == 0
    graph = modelfile.load("front").graphs["proposal"]
    operations = list(graph.operations)
    for block_index in (1, 2, 4):
        index = TOOL["find_blocks"](graph)[block_index][1] - 1  # of the pointwise convolution
        conv = operations[index]
        operations[index] = replace(conv, weight=0 * conv.weight, bias=0 * conv.bias)
    zeroed = replace(graph, operations=tuple(operations))
    pruned = modelfile.load(tmp_path / "pruned").graphs["proposal"]

    assert len(pruned.operations) == len(graph.operations) - 12
    x = np.random.default_rng(0).standard_normal((1, 3, 48, 64), np.float32)
    actual, expected = (dffdm.Network(each, "reference")(x) for each in (pruned, zeroed))
    for actual_output, expected_output in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_output, expected_output)


def test_block_index_out_of_range_is_refused(tmp_path):
    result = run_tool("front", tmp_path / "pruned", 99)
    assert result.exit_code == 2 and "residual blocks" in result.output
    assert not (tmp_path / "pruned").exists()
