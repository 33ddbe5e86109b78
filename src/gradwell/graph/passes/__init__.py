"""The optimiser. Each pass takes a graph and gives an equal one."""

from gradwell.graph import ir
from gradwell.graph.passes.fusion import Refusal, fuse
from gradwell.graph.passes.lifetimes import delay_growth, recompute_cheap_values
from gradwell.graph.passes.simplify import fold_constants, remove_dead_code, share_values


def optimize(body: ir.Body, refusals: list[Refusal] | None = None) -> ir.Body:
    """`refusals` gets the reason for each fusion that wasn't made."""
    body = remove_dead_code(body)
    if body.may_alias:
        return body
    body = fold_constants(remove_dead_code(share_values(body)))
    body = delay_growth(recompute_cheap_values(body))
    return remove_dead_code(fuse(body, [] if refusals is None else refusals))
