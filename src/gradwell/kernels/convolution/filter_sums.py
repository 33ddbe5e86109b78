"""How a weight gradient, which is a sum over every box of pixels, is shared among tasks.

A task owns a block of the gradient, and sums its boxes in order. A small gradient has too few blocks for the
threads, so the boxes are also cut into `parts`, whose sums are added in order at the end. The boxes and parts
depend on the shapes alone, and the blocks change no sum, so neither does the number of threads.
"""

from collections.abc import Callable
from typing import NamedTuple

from gradwell.compiler.language import Buffer, lanes, scratch, target, tasks
from gradwell.kernels.convolution.layouts import Filters, copy_out, fill_with_zeros
from gradwell.kernels.convolution.windows import Box, Boxes, block_for_threads
from gradwell.kernels.vectors import ceil_div, round_up


class Split(NamedTuple):
    boxes: Boxes
    parts: int
    most_outputs: int  # in one block
    most_inputs: int


class Block(NamedTuple):
    """Part of one group's gradient. Its sums are panels of outputs, each ordered by input and then tap."""

    group: int
    first_output: int
    first_input: int
    outputs: int
    inputs: int


def sum_over_boxes(gradient: Filters, split: Split, add_box: Callable[[Box, Block, Buffer], None]) -> None:
    """Write the gradient that `add_box(box, block, sums)` adds up."""
    dtype, boxes, parts = gradient.data.dtype, split.boxes.total(), split.parts
    panel = target().tile_columns(dtype)
    others = parts * gradient.groups
    outputs = block_for_threads(
        gradient.outputs, split.most_outputs, panel, others * ceil_div(gradient.inputs, split.most_inputs)
    )
    output_blocks = ceil_div(gradient.outputs, outputs)
    inputs = min(
        block_for_threads(gradient.inputs, split.most_inputs, target().lanes(dtype), others * output_blocks),
        gradient.inputs,
    )
    input_blocks = ceil_div(gradient.inputs, inputs)
    blocks, size = gradient.groups * output_blocks * input_blocks, outputs * inputs * gradient.taps

    def block_at(index: int) -> Block:
        rest, i = divmod(index, input_blocks)
        group, o = divmod(rest, output_blocks)
        sizes = min(outputs, gradient.outputs - o * outputs), min(inputs, gradient.inputs - i * inputs)
        return Block(group, o * outputs, i * inputs, *sizes)

    def write_panel(block: Block, column: int, sums: Buffer) -> None:
        first = block.group, block.first_output + column, block.first_input
        sides = gradient.pair(first, block.inputs, sums, gradient.taps * panel, panel)
        copy_out(*sides, min(panel, block.outputs - column))

    partial = scratch(dtype, parts * blocks * size if parts > 1 else 0)
    cycles = size * (split.boxes.pixels() * ceil_div(boxes, parts) + 32) // panel
    for part, index in tasks(parts, blocks, cost=cycles):
        block, sums = block_at(index), scratch(dtype, size)
        used = round_up(block.outputs, panel) * block.inputs * gradient.taps
        fill_with_zeros(sums, 0, used)
        for box in range(part * boxes // parts, (part + 1) * boxes // parts):
            add_box(split.boxes.at(box), block, sums)
        if parts == 1:
            for column in range(0, block.outputs, panel):
                write_panel(block, column, sums + column * block.inputs * gradient.taps)
        else:
            for i in lanes(used):
                partial[(part * blocks + index) * size + i] = sums[i]

    if parts > 1:
        for index, panel_index in tasks(blocks, outputs // panel, cost=parts * inputs * gradient.taps * 4):
            block, column = block_at(index), panel_index * panel
            if column < block.outputs:
                total = partial + (index * size + column * block.inputs * gradient.taps)
                for part in range(1, parts):
                    for i in lanes(panel * block.inputs * gradient.taps):
                        total[i] = total[i] + total[part * blocks * size + i]
                write_panel(block, column, total)
