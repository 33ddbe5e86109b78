"""Long short-term memory: a whole sequence at once, or one step."""

from __future__ import annotations

from typing import Any

from gradwell.core.devices import DeviceLike
from gradwell.core.dtypes import DType
from gradwell.core.notices import warn
from gradwell.core.shapes import Ints
from gradwell.core.tensor import Tensor
from gradwell.nn import functional as F
from gradwell.nn import init
from gradwell.nn.modules.layer import listed, new_parameter, settings
from gradwell.nn.modules.module import Module
from gradwell.nn.parameter import Parameter
from gradwell.ops.checks import unsupported
from gradwell.ops.joining import cat, stack
from gradwell.ops.recurrent import lstm_cell, lstm_layer

__all__ = ["LSTM", "LSTMCell"]

State = tuple[Tensor, Tensor]
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _LSTMBase(Module):
    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def _add_weights(self, suffix: str, inputs: int, device: DeviceLike | None, dtype: DType | None) -> None:
        rows = 4 * self.hidden_size  # the input, forget, cell and output gates, in that order
        shapes = [(rows, inputs), (rows, self.hidden_size), *[(rows,)] * (2 if self.bias else 0)]
        for name, shape in zip(_WEIGHTS, shapes):
            setattr(self, name + suffix, new_parameter(shape, device, dtype))

    def _weights(self, suffix: str) -> list[Any]:
        return [getattr(self, name + suffix, None) for name in _WEIGHTS]

    def reset_parameters(self) -> None:
        bound = self.hidden_size**-0.5 if self.hidden_size else 0.0
        for weight in self.parameters():
            init.uniform_(weight, -bound, bound)

    def _check_input(self, input: Tensor, batched_ndim: int) -> None:
        name = self._get_name()
        if not isinstance(input, Tensor):
            raise TypeError(f"{name}: expected a tensor, but got {type(input).__name__}.")
        if input.ndim not in (batched_ndim - 1, batched_ndim):
            raise ValueError(
                f"{name}: expected {batched_ndim - 1}D or {batched_ndim}D input, not {tuple(input.shape)}."
            )
        if input.shape[-1] != self.input_size:
            raise RuntimeError(
                f"{name}: input_size is {self.input_size}, and the input is {tuple(input.shape)}."
            )

    def _initial_state(self, input: Tensor, hx: State | None, shape: Ints) -> State:
        if hx is None:
            return (zero := input.new_zeros(shape)), zero
        if isinstance(hx, Tensor) or len(hx) != 2:
            raise RuntimeError(f"{self._get_name()}: the state must be a pair of tensors, (h, c).")
        for name, part in zip("hc", hx):
            if part.shape != shape:
                raise RuntimeError(
                    f"{self._get_name()}: expected {name} of shape {shape}, and got {tuple(part.shape)}."
                )
        return hx


class LSTM(_LSTMBase):
    """Layers of long short-term memory over (T, N, I), (N, T, I) with `batch_first`, or (T, I).

    Returns `output, (h_n, c_n)`: the last layer's output at every step, and the final state of each layer and
    direction. `dropout` applies between layers.

    >>> output, (h, c) = gw.nn.LSTM(4, 6, num_layers=2)(gw.ones(10, 3, 4))
    >>> output.shape, h.shape
    (gradwell.Size([10, 3, 6]), gradwell.Size([2, 3, 6]))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        unsupported("LSTM", proj_size=proj_size or None)
        if min(input_size, hidden_size, num_layers) <= 0:
            raise ValueError(f"LSTM: {input_size=}, {hidden_size=} and {num_layers=} must all be positive.")
        if isinstance(dropout, bool) or not 0 <= dropout <= 1:
            raise ValueError(f"LSTM: dropout must be a probability between 0 and 1, not {dropout!r}.")
        if dropout and num_layers == 1:
            warn(f"LSTM: {dropout=} applies between layers, and there is only one.")
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            for suffix in suffixes:
                self._add_weights(suffix, hidden_size * len(suffixes) if layer else input_size, device, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        """What ends the weights' names in each direction of a layer."""
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters of each layer and direction."""
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        return [[each for each in self._weights(suffix) if each is not None] for suffix in suffixes]

    def flatten_parameters(self) -> None:
        """Does nothing, as in PyTorch on a CPU: the weights needn't lie together in memory."""

    def forward(self, input: Tensor, hx: State | None = None) -> tuple[Tensor, State]:
        self._check_input(input, 3)
        if input.dtype is not (dtype := self._weights(self._suffixes(0)[0])[0].dtype):
            raise ValueError(f"LSTM: the input is {input.dtype.name}, and the weights are {dtype.name}.")
        is_batched = input.ndim == 3
        if is_batched and self.batch_first:
            input = input.transpose(0, 1)
        count = self.num_layers * len(self._suffixes(0))
        h, c = self._initial_state(input, hx, (count, *input.shape[1:-1], self.hidden_size))
        if not is_batched:
            output, (h, c) = self._run(input.unsqueeze(1), h.unsqueeze(1), c.unsqueeze(1))
            return output.squeeze(1), (h.squeeze(1), c.squeeze(1))
        output, state = self._run(input, h, c)
        return output.transpose(0, 1) if self.batch_first else output, state

    def _run(self, sequence: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, State]:
        starts, last_h, last_c = zip(h, c), [], []
        for layer in range(self.num_layers):
            if layer and self.dropout:
                sequence = F.dropout(sequence, self.dropout, self.training)
            outputs = []
            for direction, suffix in enumerate(self._suffixes(layer)):
                weight_ih, weight_hh, bias_ih, bias_hh = self._weights(suffix)
                output, h_n, c_n = lstm_layer(
                    sequence, *next(starts), weight_ih, weight_hh, bias_ih, bias_hh, reverse=direction == 1
                )
                outputs.append(output)
                last_h.append(h_n)
                last_c.append(c_n)
            sequence = cat(outputs, 2) if self.bidirectional else outputs[0]
        return sequence, (stack(last_h), stack(last_c))

    def extra_repr(self) -> str:
        options = settings(self, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False)
        return listed(self.input_size, self.hidden_size, options)


class LSTMCell(_LSTMBase):
    """One step of long short-term memory: `(h, c) = cell(input, (h, c))`, for input (N, I) or (I,)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, device, dtype)
        if not bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: State | None = None) -> State:
        self._check_input(input, 2)
        h, c = self._initial_state(input, hx, (*input.shape[:-1], self.hidden_size))
        if input.ndim == 2:
            return lstm_cell(input, (h, c), *self._weights(""))
        h, c = lstm_cell(input.unsqueeze(0), (h.unsqueeze(0), c.unsqueeze(0)), *self._weights(""))
        return h.squeeze(0), c.squeeze(0)

    def extra_repr(self) -> str:
        return listed(self.input_size, self.hidden_size, settings(self, bias=True))
