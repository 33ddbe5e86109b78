"""The gradient of a kernel, as another kernel.

The forward kernel is left as it is. Its caller keeps the old contents of the parts of arrays that the
gradient reads, and the gradient kernel computes all else again from those:

1. Where the kernel reads what it wrote itself, it is run once more on private copies, and the values that
   those loads give go on a tape (`tape.py`, `recording.py`).
2. From then on every load is of memory that never changes, so any part of the kernel can be replayed, in any
   order (`replay.py`).
3. Each block is replayed and then reversed, statement by statement (`reversal.py`). A loop's carried values
   go on a tape of their own, sized by its trip count. An array has one gradient buffer: a load's reverse adds
   into it, and a store's takes the element out and leaves zero.

All of that is emitted whether or not it is needed, and dead code is then removed. So a pure sum saves
nothing, and a linear kernel needs no old contents at all. `footprints.py` reads off what is left, and
`activity.py` says beforehand which values have a gradient at all.
"""

from collections.abc import Collection, Mapping

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, OpenBlock
from gradwell.compiler.frontend.values import leaves
from gradwell.compiler.gradients.activity import find_active
from gradwell.compiler.gradients.recording import record_for
from gradwell.compiler.gradients.replay import Part, count_iterations
from gradwell.compiler.gradients.reversal import Reversal
from gradwell.compiler.gradients.tape import Tape
from gradwell.compiler.passes.dead_code import remove_dead_code
from gradwell.compiler.passes.hoist import hoist
from gradwell.compiler.types import Type, int64

__all__ = ["Part", "differentiate"]


def differentiate(
    kernel: ir.Function, ranks: Mapping[int, int], needs: Collection[int]
) -> tuple[ir.Function, dict[int, Part], dict[int, Part]]:
    """The gradient kernel, and its arrays for the old contents and for the gradients.

    An array is named by the position of its pointer among the kernel's parameters. `ranks` has the number of
    dimensions of each, and `needs` those whose old contents need a gradient. The gradient kernel takes the
    kernel's parameters, and then those of its own arrays.
    """
    body = count_iterations(hoist(kernel)).body
    roots = {at: body.parameters[at] for at in ranks}
    active = find_active(body, {roots[at] for at in needs})
    kept = {at: _new_part(root.type, ranks[at]) for at, root in roots.items()}
    gradients = {at: _new_part(root.type, ranks[at]) for at, root in roots.items() if root in active}
    builder = Builder(body.statements[0].position)
    parameters = (*body.parameters, *leaves([*kept.values(), *gradients.values()]))
    with builder.inside(OpenBlock(parameters)) as block:
        tape = Tape(builder, body, {roots[at]: part for at, part in kept.items()})
        with builder.inside(OpenBlock()) as sweep:
            Reversal(tape, {roots[at]: part for at, part in gradients.items()}, active).reverse(body)
        record_for(tape, remove_dead_code(sweep.close()))
    return ir.Function(f"{kernel.name}_gradient", remove_dead_code(block.close()), True), kept, gradients


def _new_part(pointer: Type, ndim: int) -> Part:
    shape, strides, origins = (tuple(ir.Value(int64) for _ in range(ndim)) for _ in range(3))
    return Part(ir.Value(pointer), shape, strides, origins, ir.Value(int64))
