"""PyTorch's `autograd.functional`: derivatives of a function at given inputs.

Inputs and results are tensors or tuples of tensors. With `create_graph`, the answers can be differentiated.
With `strict`, a result that doesn't depend on an input raises, where otherwise its derivative is zero.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gradwell.core.autograd.engine import grad
from gradwell.core.modes import as_captured, set_grad_enabled
from gradwell.core.tensor import Tensor
from gradwell.core.trees import map_tree
from gradwell.func import derivatives, jacobians
from gradwell.ops.joining import stack
from gradwell.ops.ranges import arange

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Tensors = Tensor | tuple[Tensor, ...]
Function = Callable[..., Any]


def _as_tuple(name: str, what: str, tensors: Any) -> tuple[Tensor, ...]:
    found = tensors if isinstance(tensors, tuple) else (tensors,)
    for each in found:
        if not isinstance(each, Tensor):
            raise TypeError(
                f"{name}: the {what} must be a tensor or a tuple of them, not {type(each).__name__}."
            )
    return found


def _like(given: Any, found: Sequence[Any]) -> Any:
    return tuple(found) if isinstance(given, tuple) else found[0]


def _checked(name: str, func: Function, strict: bool, every_pair: bool = False) -> Function:
    """The function, with the checks of its results. `every_pair` is for strictness in each block."""

    def run(*inputs: Tensor) -> Any:
        output = as_captured(func)(*inputs)
        outputs = _as_tuple(name, "function's result", output)
        if strict:
            uses = [_uses(y, inputs) for y in outputs]
            if not all(map(all if every_pair else any, uses)) or not all(map(any, zip(*uses))):
                raise RuntimeError(f"{name}: a result is independent of an input, and strict=True.")
        return output

    return run


def _uses(output: Tensor, inputs: Sequence[Tensor]) -> list[bool]:
    if not output.requires_grad:
        return [False] * len(inputs)
    found = grad(output, inputs, output.new_ones(output.shape), retain_graph=True, allow_unused=True)
    return [each is not None for each in found]


def _vector(name: str, v: Tensors | None, like: Any) -> Any:
    """`v`, or its default of 1, in the structure of `like`."""
    tensors = like if isinstance(like, tuple) else (like,)
    if v is None:
        if len(tensors) != 1 or tensors[0].numel() != 1:
            raise RuntimeError(f"{name}: `v` can be left out only where it would have a single element.")
        v = tensors[0].new_ones(tensors[0].shape)
    vectors = _as_tuple(name, "vector v", v)
    if len(vectors) != len(tensors):
        raise RuntimeError(f"{name}: expected `v` to have {len(tensors)} tensors, but it has {len(vectors)}.")
    return _like(like, vectors)


def _finished(results: Any, create_graph: bool) -> Any:
    return results if create_graph else map_tree(Tensor.detach, results)


def _inputs(name: str, inputs: Tensors, create_graph: bool) -> tuple[Tensor, ...]:
    """With `create_graph`, the answers have a history even where the inputs need no gradient."""
    found = _as_tuple(name, "inputs", inputs)
    return tuple(x.detach().requires_grad_() if create_graph and not x.requires_grad else x for x in found)


def vjp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The function's result, and `v` times its Jacobian."""
    with set_grad_enabled(create_graph):
        output, pull_back = derivatives.vjp(
            _checked("vjp", func, strict), *_inputs("vjp", inputs, create_graph)
        )
        return _finished((output, _like(inputs, pull_back(_vector("vjp", v, output)))), create_graph)


def jvp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The function's result, and its Jacobian times `v`."""
    primals = _inputs("jvp", inputs, create_graph)
    with set_grad_enabled(create_graph):
        found = derivatives.jvp(_checked("jvp", func, strict), primals, _vector("jvp", v, primals))
        return _finished(found, create_graph)


def _check_strategy(name: str, strategy: str, strict: bool, vectorize: bool) -> None:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f"{name}: the strategy must be 'reverse-mode' or 'forward-mode', not {strategy!r}.")
    if strict and vectorize:
        raise RuntimeError(f"{name}: strict=True and vectorize=True can't be given together.")


def _row_by_row(run: derivatives.Recorded, output: Tensor) -> list[Tensor]:
    """One backward pass for each element of the output, so the derivatives needn't work under `vmap`."""
    count, rows = output.numel(), []
    for index in range(count):
        unit = (arange(count, device=output.device) == index).to(output.dtype).view(output.shape)
        rows.append(run.pull_back([unit], outputs=[output]))
    blocks = [stack(each) for each in zip(*rows)] or [x.new_zeros(0) for x in run.inputs]
    return [block.reshape((*output.shape, *x.shape)) for block, x in zip(blocks, run.inputs)]


def jacobian(
    func: Function,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian. Block `[i][j]` has the shape of result `i` followed by that of input `j`.

    `vectorize` finds all rows in one pass, through `vmap`; the strategy "forward-mode" finds all columns so.

    >>> gw.autograd.functional.jacobian(gw.square, gw.tensor([1.0, 2.0])).tolist()
    [[2.0, 0.0], [0.0, 4.0]]
    """
    _check_strategy("jacobian", strategy, strict, vectorize)
    primals, checked = _inputs("jacobian", inputs, create_graph), _checked("jacobian", func, strict, True)
    argnums = tuple(range(len(primals))) if isinstance(inputs, tuple) else 0
    with set_grad_enabled(create_graph):
        if strategy == "forward-mode":
            found = jacobians.jacfwd(checked, argnums, randomness="same")(*primals)
        elif vectorize:
            found = jacobians.jacrev(checked, argnums)(*primals)
        else:
            run = derivatives.Recorded("jacobian", checked, primals, has_aux=False)
            found = _like(run.output, [_like(inputs, _row_by_row(run, y)) for y in run.outputs])
        return _finished(found, create_graph)


def _gradient_of(name: str, func: Function, inputs: Tensors, strict: bool) -> Function:
    """The function that gives the gradient of a scalar one, in the structure of `inputs`, and its value."""

    def gradient(*primals: Tensor) -> tuple[Any, Tensor]:
        output, pull_back = derivatives.vjp(_checked(name, func, strict), *primals)
        if not isinstance(output, Tensor) or output.numel() != 1:
            raise RuntimeError(f"{name}: the function must return one tensor with a single element.")
        return _like(inputs, pull_back(output.new_ones(output.shape))), output

    return gradient


def hessian(
    func: Function,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of a scalar function: the `jacobian` of its gradient."""
    _as_tuple("hessian", "inputs", inputs)
    gradient = _gradient_of("hessian", func, inputs, strict)
    return jacobian(
        lambda *x: gradient(*x)[0], inputs, create_graph, strict, vectorize, outer_jacobian_strategy
    )


def _hessian_product(
    name: str,
    product: Function,
    func: Function,
    inputs: Tensors,
    v: Tensors | None,
    create_graph: bool,
    strict: bool,
) -> tuple[Tensor, Any]:
    gradient, values = _gradient_of(name, func, inputs, strict), []

    def first_derivative(*primals: Tensor) -> Any:
        found, value = gradient(*primals)
        values.append(value)
        return found

    vector = _vector(name, v, _like(inputs, _as_tuple(name, "inputs", inputs)))
    found = product(first_derivative, inputs, vector, create_graph, strict)[1]
    return _finished(values[0], create_graph), found


def vhp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Tensor, Any]:
    """A scalar function's value, and `v` times its Hessian."""
    return _hessian_product("vhp", vjp, func, inputs, v, create_graph, strict)


def hvp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Tensor, Any]:
    """A scalar function's value, and its Hessian times `v`. `vhp` is quicker, and equal if it is smooth."""
    return _hessian_product("hvp", jvp, func, inputs, v, create_graph, strict)
