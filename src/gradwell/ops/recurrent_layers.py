"""Stacks of recurrent layers of any cell, in both directions, over whole or packed sequences."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.ops.checks import require_floats
from gradwell.ops.dropout import dropout
from gradwell.ops.gru import GATES, recurrent_steps
from gradwell.ops.joining import cat, stack
from gradwell.ops.matmul import linear
from gradwell.ops.recurrent import lstm_steps

__all__ = ["gru_cell", "rnn_relu_cell", "rnn_tanh_cell"]

State = Sequence[Tensor]  # h, and for an LSTM c


class Weights(NamedTuple):
    """Those of one direction of one layer. `weight_hr` projects an LSTM's output."""

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None = None
    bias_hh: Tensor | None = None
    weight_hr: Tensor | None = None


def _projected(cell: str, input: Tensor, weights: Weights) -> Tensor:
    """The input's part of the gates, for all steps in one product. It has an LSTM's second bias too."""
    bias = weights.bias_ih
    if cell == "lstm" and weights.bias_hh is not None:
        bias = weights.bias_hh if bias is None else bias + weights.bias_hh
    return linear(input.contiguous(), weights.weight_ih, bias)


def _steps(
    cell: str, projected: Tensor, state: State, weights: Weights, reverse: bool
) -> tuple[Tensor, State]:
    if cell != "lstm":
        output = recurrent_steps(cell, projected, state[0], weights.weight_hh, weights.bias_hh, reverse)
        return output, [output[0 if reverse else -1]]
    h, c = state
    if weights.weight_hr is None:
        output, h, c = lstm_steps(projected, h, c, weights.weight_hh, reverse)
        return output, [h, c]
    outputs, order = [], -1 if reverse else 1
    for step in projected.split(1)[::order]:
        _, h, c = lstm_steps(step, h, c, weights.weight_hh, False)
        h = linear(h, weights.weight_hr)
        outputs.append(h)
    return stack(outputs[::order]), [h, c]


def _packed_steps(
    cell: str, projected: Tensor, batch_sizes: Sequence[int], state: State, weights: Weights, reverse: bool
) -> tuple[Tensor, State]:
    """Each run of steps with one batch size is a fused loop. Rows that aren't in it keep their state."""
    runs = [(len(list(run)), batch) for batch, run in itertools.groupby(batch_sizes)]
    pieces = list(zip(projected.split([steps * batch for steps, batch in runs]), runs))
    outputs, order = [], -1 if reverse else 1
    for piece, (steps, batch) in pieces[::order]:
        active, idle = zip(*(each.split([batch, len(each) - batch]) for each in state))
        output, last = _steps(cell, piece.unflatten(0, (steps, batch)), active, weights, reverse)
        state = [cat(pair) for pair in zip(last, idle)]
        outputs.append(output.flatten(0, 1))
    return cat(outputs[::order]), state


def run_layers(
    cell: str,
    input: Tensor,
    state: State,
    layers: Sequence[Sequence[Weights]],
    drop: float = 0.0,
    batch_sizes: Sequence[int] | None = None,
) -> tuple[Tensor, State]:
    """The last layer's outputs, and the final states. A layer has the weights of one direction or of two.

    The input is `(T, B, I)`, or with `batch_sizes` the rows of a packed sequence. Each state is
    `(layers * directions, B, H)`. Outputs are dropped between layers with the chance `drop`.
    """
    starts, ends = zip(*state), []
    for depth, directions in enumerate(layers):
        if depth and drop:
            input = dropout(input, drop)
        outputs = []
        for reverse, weights in zip((False, True), directions):
            projected = _projected(cell, input, weights)
            if batch_sizes is None:
                output, end = _steps(cell, projected, next(starts), weights, reverse)
            else:
                output, end = _packed_steps(cell, projected, batch_sizes, next(starts), weights, reverse)
            outputs.append(output)
            ends.append(end)
        input = cat(outputs, -1) if len(outputs) > 1 else outputs[0]
    return input, [stack(each) for each in zip(*ends)]


def run_cell(cell: str, input: Tensor, state: State, weights: Weights) -> State:
    """One step, from an input `(B, I)` and states `(B, H)`."""
    h, name = state[0], f"{cell} cell"
    if modes.autocast is None:
        require_floats(name, input._layout, h._layout)
    if input.ndim != 2 or h.ndim != 2 or h.shape[0] != input.shape[0]:
        raise RuntimeError(
            f"{name}: expected an input of (batch, features) and a state of (batch, hidden), "
            f"but got {tuple(input.shape)} and {tuple(h.shape)}."
        )
    rows = GATES[cell] * h.shape[1]
    shapes = (rows, input.shape[1]), (rows, h.shape[1]), (rows,), (rows,)
    for field, given, shape in zip(Weights._fields, weights, shapes):
        if given is not None and given.shape != shape:
            raise RuntimeError(f"{name}: expected {field} of shape {shape}, but got {tuple(given.shape)}.")
    return _steps(cell, _projected(cell, input, weights).unsqueeze(0), state, weights, False)[1]


def gru_cell(
    input: Tensor,
    hx: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor:
    """One step of a GRU. The weights' rows are the reset gate, the update gate and the candidate."""
    return run_cell("gru", input, [hx], Weights(w_ih, w_hh, b_ih, b_hh))[0]


def rnn_tanh_cell(
    input: Tensor,
    hx: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor:
    """`tanh(linear(input, w_ih, b_ih) + linear(hx, w_hh, b_hh))`."""
    return run_cell("tanh", input, [hx], Weights(w_ih, w_hh, b_ih, b_hh))[0]


def rnn_relu_cell(
    input: Tensor,
    hx: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor:
    """`rnn_tanh_cell`, with `relu` for `tanh`."""
    return run_cell("relu", input, [hx], Weights(w_ih, w_hh, b_ih, b_hh))[0]
