"""Removes residual blocks from a cascade's proposal network, which must then be fine-tuned.

BLOCK_INDICES count the residual blocks in execution order, from 0.
"""

from dataclasses import replace
from pathlib import Path

import click

from dffdm import modelfile
from dffdm._detection.cascade.settings import PROPOSAL_GRAPH
from dffdm._engine.graph import Graph, GraphBuilder
from dffdm._engine.operations import Add, Conv, Relu

BLOCK_TYPES = Conv, Conv, Add, Relu  # depthwise, pointwise, the residual sum and its activation


def find_blocks(graph: Graph) -> list[range]:
    """The indices of each residual block's tensors."""
    blocks = []
    for start in range(len(graph.operations) - len(BLOCK_TYPES) + 1):
        operations = graph.operations[start : start + len(BLOCK_TYPES)]
        has_block_types = all(map(isinstance, operations, BLOCK_TYPES, strict=True))
        if has_block_types and operations[0].inputs[0] in operations[2].inputs:
            blocks.append(range(start + 1, start + 1 + len(BLOCK_TYPES)))
    return blocks


def remove_blocks(graph: Graph, blocks: list[range]) -> Graph:
    """The readers of a block's output read its input instead."""
    builder, new_indices = GraphBuilder(graph.input_channels), [0]
    for index, operation in enumerate(graph.operations, 1):
        inputs = tuple(new_indices[source] for source in operation.inputs)
        is_removed = any(index in block for block in blocks)
        new_indices.append(inputs[0] if is_removed else builder.add(replace(operation, inputs=inputs)))
    return builder.build(*(new_indices[index] for index in graph.outputs))


@click.command(help=__doc__)
@click.argument("model_name", metavar="MODEL")
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("block_indices", nargs=-1, required=True, type=click.IntRange(0))
@click.option("--overwrite", is_flag=True)
def main(model_name: str, output: Path, block_indices: tuple[int, ...], overwrite: bool) -> None:
    model = modelfile.load(model_name)
    graph = model.get_graph(PROPOSAL_GRAPH)
    blocks = find_blocks(graph)
    if max(block_indices) >= len(blocks):
        raise click.BadParameter(f"the network has {len(blocks)} residual blocks", param_hint="BLOCK_INDICES")
    pruned = remove_blocks(graph, [blocks[index] for index in block_indices])
    modelfile.save(replace(model, graphs=model.graphs | {PROPOSAL_GRAPH: pruned}), output, overwrite)


if __name__ == "__main__":
    main()
