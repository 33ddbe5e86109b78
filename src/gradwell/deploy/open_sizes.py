"""Finds which sizes of some example inputs a model can leave open, as a traced module's are in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from gradwell.deploy.freezing import Frozen, freeze, named_specs
from gradwell.graph.specs import TensorSpec
from gradwell.graph.symbols import Number

_IN_PLACE_OF_ONE = 8  # operations have short cuts for a size of 1, which would hold the graph to it


def freeze_open(model: Callable[..., Any], examples: Sequence[TensorSpec]) -> Frozen:
    """It opens all sizes, or else the first of each input, or else none. Any other size of 1 broadcasts."""
    specs = named_specs(model, examples)
    for axes in (None, 1):
        sizes = {
            f"{spec.name}_{axis}": size
            for spec in specs
            for axis, size in enumerate(spec.shape[:axes])
            if isinstance(size, int) and size > (axis > 0)
        }
        opened = [
            TensorSpec(
                [name if (name := f"{x.name}_{axis}") in sizes else n for axis, n in enumerate(x.shape)],
                x.dtype,
                x.name,
            )
            for x in specs
        ]
        general = {name: _IN_PLACE_OF_ONE if size == 1 else size for name, size in sizes.items()}
        for traced_at in (general, sizes)[: 1 + (general != sizes)]:
            # If the sizes aren't to blame, the last attempt raises the error again.
            with suppress(RuntimeError, ValueError, IndexError, TypeError, AssertionError):
                if frozen := _settled(model, opened, traced_at, sizes):
                    return frozen
    return freeze(model, specs)


def _settled(
    model: Callable[..., Any], specs: Sequence[TensorSpec], traced_at: dict[str, int], sizes: dict[str, int]
) -> Frozen | None:
    """A graph that serves `sizes`. A size that can have one value gets it, and equal sizes get one name."""
    frozen = freeze(model, specs, traced_at)
    if frozen.values_for(sizes) is None:
        return None
    found: dict[Any, Any] = {}
    for name, symbol in frozen.sizes.items():
        simpler = frozen.assumptions.simplified(symbol)
        if simpler is not symbol and (not isinstance(simpler, Number) or simpler.operation == "size"):
            found[name] = simpler.name if isinstance(simpler, Number) else simpler
    with suppress(RuntimeError):
        if found:
            settled = [TensorSpec([found.get(n, n) for n in x.shape], x.dtype, x.name) for x in specs]
            return freeze(model, settled, traced_at)
    return frozen
