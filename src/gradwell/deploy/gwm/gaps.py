"""Gradients that a file couldn't hold. Asking for one raises, where it would otherwise be another."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gradwell.core.autograd.function import Function
from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.deploy.gwm import graph
from gradwell.deploy.gwm.graph import Memory

_MOST_NAMES = 8  # in a message


class UnsavedGradient(Function):
    @staticmethod
    def forward(ctx: Any, problem: str, output: Tensor, *sources: Tensor) -> Tensor:
        ctx.problem = problem
        return output.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise RuntimeError(ctx.problem)


def guarded(saved: graph.Graph, given: Mapping[Memory, Tensor], outputs: list[Tensor]) -> list[Tensor]:
    """The outputs, of which those behind a gap refuse to be differentiated while a source of it asks."""
    results = dict(zip(saved.outputs.values(), outputs))
    for gap in saved.gaps:
        if modes.capture:  # it may be saved again
            sources, ends = [given[each] for each in gap.sources], [results[each] for each in gap.outputs]
            modes.capture.flow.note_gap(gap.cause, sources, ends, has_place=True)
        if modes.grad_enabled and (asking := [each for each in gap.sources if given[each].requires_grad]):
            problem = _problem(saved, gap, asking)
            for each in gap.outputs:
                results[each] = UnsavedGradient.apply(problem, results[each], *map(given.get, asking))
    return list(results.values())


def _problem(saved: graph.Graph, gap: graph.Gap, asking: list[Memory]) -> str:
    names = {x: name for name, x in saved.inputs.items()} | {x.memory: x.name for x in saved.weights}
    listed = ", ".join(repr(names[each]) for each in asking[:_MOST_NAMES])
    more = f" and {len(asking) - _MOST_NAMES} more" if len(asking) > _MOST_NAMES else ""
    return (
        f"This saved graph has no gradient for {listed}{more}: in the original model that depended on "
        f"{gap.cause}, which a file can't hold. Call `requires_grad_(False)` on each to train the rest, or "
        "train the original."
    )
