"""The recurrent layers: over a whole sequence at once, or as cells for one step."""

from __future__ import annotations

from typing import Any

from gradwell.core.devices import DeviceLike
from gradwell.core.dtypes import DType
from gradwell.core.modes import modes
from gradwell.core.notices import warn
from gradwell.core.shapes import Ints
from gradwell.core.tensor import Tensor
from gradwell.nn import init
from gradwell.nn.modules.layer import listed, new_parameter, settings
from gradwell.nn.modules.module import Module
from gradwell.nn.parameter import Parameter
from gradwell.nn.utils.rnn import PackedSequence, batch_sizes_of
from gradwell.ops.gru import GATES
from gradwell.ops.recurrent_layers import State, Weights, run_cell, run_layers

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_CELLS = {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "tanh", "RNN_RELU": "relu"}


class _Recurrent(Module):
    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def _add_weights(self, suffix: str, gates: int, inputs: int, projected: int, **options: Any) -> None:
        rows = gates * self.hidden_size
        shapes: list[Any] = [(rows, inputs), (rows, projected or self.hidden_size)]
        shapes += [self.bias and (rows,), self.bias and (rows,), projected and (projected, self.hidden_size)]
        for name, shape in zip(Weights._fields, shapes):
            if shape:
                setattr(self, name + suffix, new_parameter(shape, **options))

    def _weights(self, suffix: str, projects: bool = False) -> Weights:
        wanted = True, True, self.bias, self.bias, projects
        found: list[Any] = [
            getattr(self, name + suffix) if has else None for name, has in zip(Weights._fields, wanted)
        ]
        return Weights(*found)

    def reset_parameters(self) -> None:
        bound = self.hidden_size**-0.5 if self.hidden_size else 0.0
        for weight in self.parameters():
            init.uniform_(weight, -bound, bound)

    def _check_input(self, input: Tensor, *ndims: int) -> None:
        name = self._get_name()
        if not isinstance(input, Tensor):
            raise TypeError(f"{name}: expected a tensor, but got {type(input).__name__}.")
        if input.ndim not in ndims:
            wanted = " or ".join(f"{ndim}D" for ndim in ndims)
            raise ValueError(f"{name}: expected {wanted} input, not {tuple(input.shape)}.")
        if input.shape[-1] != self.input_size:
            raise RuntimeError(
                f"{name}: input_size is {self.input_size}, and the input is {tuple(input.shape)}."
            )

    def _initial_state(self, input: Tensor, hx: Any, shapes: list[Ints]) -> State:
        if hx is None:
            return [input.new_zeros(shape) for shape in shapes]
        state = [hx] if isinstance(hx, Tensor) else list(hx)
        if len(state) != len(shapes) or (len(shapes) == 1 and state[0] is not hx):
            wanted = "one tensor" if len(shapes) == 1 else "a pair of tensors, (h, c)"
            raise RuntimeError(f"{self._get_name()}: the state must be {wanted}.")
        for name, part, shape in zip("hc", state, shapes):
            if part.shape != shape:
                raise RuntimeError(
                    f"{self._get_name()}: expected {name} of shape {shape}, and got {tuple(part.shape)}."
                )
        return state


def _as_given(state: State) -> Any:
    return state[0] if len(state) == 1 else tuple(state)


def _reordered(state: State, order: Tensor | None) -> State:
    return state if order is None else [each.index_select(1, order) for each in state]


class RNNBase(_Recurrent):
    """Recurrent layers over (T, N, I), (N, T, I) with `batch_first`, (T, I), or a `PackedSequence`.

    Calling one returns the last layer's output at every step, and the final state of each layer and
    direction. `dropout` applies between layers.
    """

    def __init__(
        self,
        mode: str,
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
        name = self._get_name()
        if mode not in _CELLS:
            raise ValueError(f"{name}: the mode must be one of {', '.join(_CELLS)}, not {mode!r}.")
        if min(input_size, hidden_size, num_layers) <= 0:
            raise ValueError(f"{name}: {input_size=}, {hidden_size=} and {num_layers=} must all be positive.")
        if isinstance(dropout, bool) or not 0 <= dropout <= 1:
            raise ValueError(f"{name}: dropout must be a probability between 0 and 1, not {dropout!r}.")
        if not 0 <= proj_size < hidden_size or (proj_size and mode != "LSTM"):
            raise ValueError(f"{name}: {proj_size=} must be 0, or in an LSTM less than {hidden_size=}.")
        if dropout and num_layers == 1:
            warn(f"{name}: {dropout=} applies between layers, and there is only one.")
        self.mode, self.num_layers, self.batch_first = mode, num_layers, batch_first
        self.dropout, self.bidirectional, self.proj_size = float(dropout), bidirectional, proj_size
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            inputs = (proj_size or hidden_size) * len(suffixes) if layer else input_size
            for suffix in suffixes:
                self._add_weights(suffix, GATES[_CELLS[mode]], inputs, proj_size, device=device, dtype=dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        """What ends the weights' names in each direction of a layer."""
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def _layers(self) -> list[list[Weights]]:
        suffixes = map(self._suffixes, range(self.num_layers))
        return [[self._weights(suffix, self.proj_size > 0) for suffix in each] for each in suffixes]

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters of each layer and direction."""
        directions: list[Any] = [weights for layer in self._layers() for weights in layer]
        return [[each for each in weights if each is not None] for weights in directions]

    def flatten_parameters(self) -> None:
        """Does nothing, as in PyTorch on a CPU: the weights needn't lie together in memory."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        if isinstance(input, PackedSequence):
            self._check_input(input.data, 2)
            sizes = batch_sizes_of(input)
            state = _reordered(self._start(input.data, hx, (sizes[0],)), input.sorted_indices)
            data, state = self._run(input.data, state, sizes)
            return input._replace(data=data), _as_given(_reordered(state, input.unsorted_indices))
        self._check_input(input, 2, 3)
        if input.ndim == 2:
            state = [each.unsqueeze(1) for each in self._start(input, hx, ())]
            output, state = self._run(input.unsqueeze(1), state)
            return output.squeeze(1), _as_given([each.squeeze(1) for each in state])
        if self.batch_first:
            input = input.transpose(0, 1)
        output, state = self._run(input, self._start(input, hx, (input.shape[1],)))
        return output.transpose(0, 1) if self.batch_first else output, _as_given(state)

    def _start(self, input: Tensor, hx: Any, batch: Ints) -> State:
        count = self.num_layers * len(self._suffixes(0))
        widths = [self.proj_size or self.hidden_size, *[self.hidden_size] * (self.mode == "LSTM")]
        return self._initial_state(input, hx, [(count, *batch, width) for width in widths])

    def _run(self, input: Tensor, state: State, sizes: list[int] | None = None) -> tuple[Tensor, State]:
        layers, name = self._layers(), self._get_name()
        if input.dtype is not (dtype := layers[0][0].weight_ih.dtype) and modes.autocast is None:
            raise ValueError(f"{name}: the input is {input.dtype.name}, and the weights are {dtype.name}.")
        if input.shape[0] == 0:
            raise RuntimeError(f"{name}: expected a sequence of at least one step.")
        return run_layers(
            _CELLS[self.mode], input, state, layers, self.dropout if self.training else 0, sizes
        )

    def extra_repr(self) -> str:
        options = settings(
            self, proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False
        )
        return listed(self.input_size, self.hidden_size, options)


class RNN(RNNBase):
    """Elman's layers, `h = tanh(W x + U h + b)`, or with "relu". Returns `output, h_n`: see `RNNBase`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"RNN: the nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}.")
        super().__init__(f"RNN_{nonlinearity.upper()}", input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class GRU(RNNBase):
    """Gated recurrent units. Returns `output, h_n`: see `RNNBase`."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *args, **kwargs)


class LSTM(RNNBase):
    """Long short-term memory. Returns `output, (h_n, c_n)`: see `RNNBase`. `proj_size` narrows `h`.

    >>> output, (h, c) = gw.nn.LSTM(4, 6, num_layers=2)(gw.ones(10, 3, 4))
    >>> output.shape, h.shape
    (gradwell.Size([10, 3, 6]), gradwell.Size([2, 3, 6]))
    """

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *args, **kwargs)


class RNNCellBase(_Recurrent):
    """One step, for an input (N, I) or (I,). The weights have `num_chunks` gates."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", num_chunks, input_size, 0, device=device, dtype=dtype)
        if not bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    def _step(self, cell: str, input: Tensor, hx: Any) -> Any:
        self._check_input(input, 1, 2)
        for part in hx if isinstance(hx, tuple | list) else () if hx is None else (hx,):
            if part.ndim not in (1, 2):
                raise ValueError(f"{self._get_name()}: expected a 1D or 2D state, not {tuple(part.shape)}.")
        shapes = [(*input.shape[:-1], self.hidden_size)] * (2 if cell == "lstm" else 1)
        state = self._initial_state(input, hx, shapes)
        if input.ndim == 2:
            return _as_given(run_cell(cell, input, state, self._weights("")))
        state = run_cell(cell, input.unsqueeze(0), [each.unsqueeze(0) for each in state], self._weights(""))
        return _as_given([each.squeeze(0) for each in state])

    def extra_repr(self) -> str:
        return listed(self.input_size, self.hidden_size, settings(self, bias=True))


class RNNCell(RNNCellBase):
    """One step of an `RNN`: `h = cell(input, h)`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if self.nonlinearity not in ("tanh", "relu"):
            raise RuntimeError(
                f"RNNCell: the nonlinearity must be 'tanh' or 'relu', not {self.nonlinearity!r}."
            )
        return self._step(self.nonlinearity, input, hx)

    def extra_repr(self) -> str:
        return listed(super().extra_repr(), settings(self, nonlinearity="tanh"))


class GRUCell(RNNCellBase):
    """One step of a `GRU`: `h = cell(input, h)`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("gru", input, hx)


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`: `(h, c) = cell(input, (h, c))`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        return self._step("lstm", input, hx)
