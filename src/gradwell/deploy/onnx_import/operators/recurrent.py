"""LSTM, GRU and RNN. The forms that PyTorch has go to their fused kernels, and the rest go step by step.

ONNX orders an LSTM's gates as input, output, forget, cell, and a GRU's as update, reset, candidate.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from gradwell import ops
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.operators import elementwise
from gradwell.deploy.onnx_import.operators.loops import ALWAYS, iterate
from gradwell.deploy.onnx_import.registry import Flag, operator
from gradwell.deploy.onnx_import.values import Known, Value
from gradwell.nn import functional as F
from gradwell.ops.recurrent_layers import Weights, run_layers

Activation = Callable[[Tensor], Tensor]

# Each function, with the defaults of its alpha and its beta, as far as it takes them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (F.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "softsign": (F.softsign, ()),
    "softplus": (F.softplus, ()),
    "leakyrelu": (elementwise.leaky_relu, (0.01,)),
    "thresholdedrelu": (elementwise.thresholded_relu, (1.0,)),
    "elu": (elementwise.elu, (1.0,)),
    "hardsigmoid": (elementwise.hard_sigmoid, (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).tanh() * alpha, (1.0, 1.0)),
}
_USUAL = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}
_PYTORCH_ORDER = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}


def _check_activations(kind: str, keywords: dict[str, Any]) -> None:
    names = keywords.get("activations")
    if unknown := [each for each in names or () if each.lower() not in _ACTIVATIONS]:
        raise NotImplementedError(f"the activation {unknown[0]!r:.80} isn't supported.")
    if names and len(names) < len(_USUAL[kind]) * (1 + (keywords["direction"] == "bidirectional")):
        raise ValueError(f"the activations {names} are too few.")


def _activations(names: list[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Those that take an alpha or a beta use up the given ones in order."""
    given = {"alpha": iter(alphas), "beta": iter(betas)}
    return [
        partial(function, **{name: next(given[name], usual) for name, usual in zip(given, defaults)})
        for function, defaults in map(_ACTIVATIONS.__getitem__, names)
    ]


def _clipped(function: Activation, bound: float | None) -> Activation:
    return function if bound is None else lambda x: function(x.clamp(-bound, bound))


def _lstm_step(
    own: Tensor, state: Sequence[Tensor], weights: Weights, functions: list[Activation], **form: Any
) -> list[Tensor]:
    (h, c), (gate, candidate, output), peepholes = state, functions, form["peepholes"]
    i, o, f, g = (own + F.linear(h, weights.weight_hh, weights.bias_hh)).chunk(4, -1)
    if peepholes:
        i, f = i + peepholes[0] * c, f + peepholes[2] * c
    i = gate(i)
    c = (1 - i if form["input_forget"] else gate(f)) * c + i * candidate(g)
    return [gate(o + peepholes[1] * c if peepholes else o) * output(c), c]


def _gru_step(
    own: Tensor, state: Sequence[Tensor], weights: Weights, functions: list[Activation], **form: Any
) -> list[Tensor]:
    (h,), (gate, candidate), (z, r, n) = state, functions, own.chunk(3, -1)
    biases = [None] * 3 if weights.bias_hh is None else weights.bias_hh.chunk(3)
    by_z, by_r, by_n = zip(weights.weight_hh.chunk(3), biases)
    z, r = gate(z + F.linear(h, *by_z)), gate(r + F.linear(h, *by_r))
    n = candidate(n + (r * F.linear(h, *by_n) if form["linear_before_reset"] else F.linear(r * h, *by_n)))
    return [(1 - z) * n + z * h]


def _rnn_step(
    own: Tensor, state: Sequence[Tensor], weights: Weights, functions: list[Activation], **form: Any
) -> list[Tensor]:
    return [functions[0](own + F.linear(state[0], weights.weight_hh, weights.bias_hh))]


_STEPS = {"LSTM": _lstm_step, "GRU": _gru_step, "RNN": _rnn_step}


def _stepwise(
    advance: Callable[..., list[Tensor]],
    x: Tensor,
    state: list[Tensor],
    weights: Weights,
    lengths: Tensor | None,
    is_reverse: bool,
) -> tuple[Tensor, Sequence[Tensor]]:
    """Past the end of its sequence, an example keeps its state and gives zeros."""
    own, count = F.linear(x, weights.weight_ih, weights.bias_ih), x.shape[0]

    def step(index: Any, old: Sequence[Value]) -> tuple[Value, Sequence[Value], Sequence[Value]]:
        time = count - 1 - index if is_reverse else index
        new = advance(own.select(0, time), old, weights)
        if lengths is None:
            return ALWAYS, new, new[:1]
        is_inside = (lengths > time).unsqueeze(1)
        return ALWAYS, [a.where(is_inside, b) for a, b in zip(new, old)], [new[0].where(is_inside, 0)]

    last, (rows,) = iterate(step, state, Known.scalar(count), row_types=[(state[0].shape, x.dtype)])
    return rows.flip(0) if is_reverse else rows, last


def _fused(
    kind: str, cell: str, x: Tensor, state: list[Tensor], weights: Weights, is_reverse: bool
) -> tuple[Tensor, Sequence[Tensor]]:
    def reordered(tensor: Tensor) -> Tensor:
        gates = tensor.chunk(len(_PYTORCH_ORDER[kind]))
        return ops.cat([gates[at] for at in _PYTORCH_ORDER[kind]])

    layer = [Weights._make(each if each is None else reordered(each) for each in weights)]
    rows, last = run_layers(cell, x.flip(0) if is_reverse else x, [each[None] for each in state], [layer])
    return rows.flip(0) if is_reverse else rows, [each[0] for each in last]


def _layer(kind: str) -> Callable[..., tuple[Tensor, ...]]:
    def run(
        x: Tensor,
        input_weights: Tensor,
        hidden_weights: Tensor,
        biases: Tensor | None = None,
        lengths: Tensor | None = None,
        first_h: Tensor | None = None,
        first_c: Tensor | None = None,
        peepholes: Tensor | None = None,
        *,
        direction: Literal["forward", "reverse", "bidirectional"],
        hidden_size: int | None = None,
        layout: Flag = 0,
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        clip: float | None = None,
        input_forget: Flag = 0,
        linear_before_reset: Flag = 0,
    ) -> tuple[Tensor, ...]:
        x, usual = x.transpose(0, layout), _USUAL[kind]
        ways = [False, True] if direction == "bidirectional" else [direction == "reverse"]
        size = hidden_size or hidden_weights.size(-1)
        if hidden_weights.shape != (wanted := (len(ways), len(_PYTORCH_ORDER[kind]) * size, size)):
            raise ValueError(
                f"Expected recurrent weights of {wanted}, but got {tuple(hidden_weights.shape)}."
            )
        firsts = [
            x.new_zeros((len(ways), x.shape[1], size)) if each is None else each.transpose(0, layout)
            for each in (first_h, first_c)[: 1 + (kind == "LSTM")]
        ]
        names = [each.lower() for each in activations] or usual * len(ways)
        functions = _activations(names, activation_alpha, activation_beta)
        is_plain = lengths is None and peepholes is None and clip is None and not input_forget
        is_plain = is_plain and (kind != "GRU" or bool(linear_before_reset)) and bool(x.numel())
        results = []
        for way, is_reverse in enumerate(ways):
            own = slice(way * len(usual), (way + 1) * len(usual))
            weights = Weights(
                input_weights[way], hidden_weights[way], *(() if biases is None else biases[way].chunk(2))
            )
            state = [each[way] for each in firsts]
            if is_plain and names[own] in (usual, ["relu"]):
                cell = names[own][0] if kind == "RNN" else kind.lower()
                results.append(_fused(kind, cell, x, state, weights, is_reverse))
                continue
            advance = partial(
                _STEPS[kind],
                # The bound is for the gates, and leaves an LSTM's cell alone.
                functions=[_clipped(each, clip) for each in functions[own][:2]] + functions[own][2:],
                peepholes=None if peepholes is None else peepholes[way].chunk(3),
                input_forget=input_forget,
                linear_before_reset=linear_before_reset,
            )
            results.append(_stepwise(advance, x, state, weights, lengths, is_reverse))
        rows, lasts = zip(*results)
        outputs = ops.stack(rows, 1) if len(rows) > 1 else rows[0].unsqueeze(1)
        return outputs.movedim(2, 0) if layout else outputs, *[
            ops.stack(each, layout) for each in zip(*lasts)
        ]

    return run


for _kind in _STEPS:
    operator(_kind, check=partial(_check_activations, _kind))(_layer(_kind))
