"""Limited-memory BFGS."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradwell.core.modes import enable_grad, no_grad
from gradwell.core.tensor import Tensor
from gradwell.ops.creation import zeros_like
from gradwell.ops.joining import cat
from gradwell.optim.fused import options_among, require_nonnegative
from gradwell.optim.line_search import Trial, strong_wolfe
from gradwell.optim.optimizer import Optimizer, ParamsT

_LEAST_CURVATURE = 1e-10  # a step that shows less is left out of the history


class LBFGS(Optimizer):
    """A quasi-Newton method for smooth losses on a fixed batch (Liu and Nocedal). It takes one group.

    Each `step` runs up to `max_iter` iterations, and decides on the host when to stop, so it can't be
    captured. Its closure can be.

    >>> x = gw.tensor([3.0], requires_grad=True)
    >>> optimizer = gw.optim.LBFGS([x], line_search_fn="strong_wolfe")
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     loss = (x - 1).square().sum()
    ...     loss.backward()
    ...     return loss
    >>> optimizer.step(closure).item(), x.item()
    (4.0, 1.0)
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        require_nonnegative(lr=lr)
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        super().__init__(params, options_among(locals()))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("LBFGS treats all parameters as one vector, so it takes only one group.")
        super().add_param_group(param_group)

    @property
    def _params(self) -> list[Tensor]:
        return self.param_groups[0]["params"]

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Iterate, calling `closure` for the loss and its gradients. Returns the first loss."""
        if (search := self.param_groups[0]["line_search_fn"]) not in (None, "strong_wolfe"):
            raise RuntimeError(f"line_search_fn is None or 'strong_wolfe', and not {search!r}.")
        state = self.state[self._params[0]]
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)

        def evaluate() -> tuple[Any, Tensor]:
            with enable_grad():
                loss = closure()
            state["func_evals"] += 1
            grads = [zeros_like(param) if param.grad is None else param.grad for param in self._params]
            return loss, cat([grad.reshape(-1) for grad in grads])

        with no_grad():
            loss, grad = evaluate()
            self._iterate(state, evaluate, float(loss), grad)
        return loss

    def _iterate(
        self, state: dict[str, Any], evaluate: Callable[[], tuple[Any, Tensor]], loss: float, grad: Tensor
    ) -> None:
        group = self.param_groups[0]
        budget, least_change = state["func_evals"] - 1 + group["max_eval"], group["tolerance_change"]
        for iteration in range(1, group["max_iter"] + 1):
            if grad.abs().max() <= group["tolerance_grad"]:
                return
            state["n_iter"] += 1
            direction, distance = _direction(state, grad, group["history_size"]), float(group["lr"])
            if state["n_iter"] == 1:
                distance *= min(1.0, 1 / float(grad.abs().sum()))
            state.update(d=direction, t=distance, prev_flat_grad=grad, prev_loss=loss)
            slope, reach = float(grad.dot(direction)), float(direction.abs().max())
            if slope > -least_change:
                return
            if group["line_search_fn"]:
                attempt, retries = self._prober(evaluate, direction), budget - state["func_evals"]
                distance, loss, _, grad = strong_wolfe(
                    attempt, Trial(0, loss, slope, grad), distance, reach, retries
                )
                state["t"] = distance
            self._move(direction, distance)
            if not group["line_search_fn"] and iteration < group["max_iter"]:
                found, grad = evaluate()
                loss = float(found)
            is_still = reach * abs(distance) <= least_change or abs(loss - state["prev_loss"]) < least_change
            if is_still or state["func_evals"] >= budget:
                return

    def _move(self, direction: Tensor, distance: float) -> None:
        for param, part in zip(self._params, direction.split([param.numel() for param in self._params])):
            param.add_(part.view(param.shape), alpha=distance)

    def _prober(
        self, evaluate: Callable[[], tuple[Any, Tensor]], direction: Tensor
    ) -> Callable[[float], Trial]:
        """A function that evaluates somewhere along the direction, and puts the parameters back."""
        origins = [param.clone() for param in self._params]

        def attempt(distance: float) -> Trial:
            self._move(direction, distance)
            loss, grad = evaluate()
            for param, origin in zip(self._params, origins):
                param.copy_(origin)
            return Trial(distance, float(loss), float(grad.dot(direction)), grad)

        return attempt


def _direction(state: dict[str, Any], grad: Tensor, history_size: int) -> Tensor:
    """Add the last step to the history, and apply the inverse Hessian that it implies to `-grad`."""
    if state["n_iter"] == 1:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -grad
    history = state["old_stps"], state["old_dirs"], state["ro"]
    moved, turned = state["d"] * state["t"], grad - state["prev_flat_grad"]
    if (curvature := turned.dot(moved)) > _LEAST_CURVATURE:
        for entries, newest in zip(history, (moved, turned, 1 / curvature)):
            entries.append(newest)
            del entries[:-history_size]
        state["H_diag"] = curvature / turned.dot(turned)
    weights, direction = state.setdefault("al", [None] * history_size), -grad
    entries = list(enumerate(zip(*history)))
    for index, (moved, turned, inverse) in reversed(entries):
        weights[index] = moved.dot(direction) * inverse
        direction.addcmul_(turned, weights[index], value=-1)
    direction *= state["H_diag"]
    for index, (moved, turned, inverse) in entries:
        direction.addcmul_(moved, weights[index] - turned.dot(direction) * inverse)
    return direction
