"""Whether a run kept in one tensor costs what its steps do: `kernels.py --history` and `kernels.py --cache`.

Each is timed beside the same run kept in a list of tensors, at two lengths a factor of ten apart. Capture
unrolls those two, so the tensor is also filled by a loop that stays one in the graph.
"""

import math
import statistics
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from harness import Contender, speedup, take_turns

import gradwell as gw

KEEPERS = {"eager": ("list", "one tensor"), "captured": ("list", "one tensor", "graph loop")}


def _count(keeper: str, steps: int) -> Any:
    return gw.tensor(steps) if keeper == "graph loop" else steps


@gw.kernel
def propagate(before, now, after):
    """The sine-Gordon equation. Its gradient reads every state, as a linear wave's would not."""
    for i, j in gw.parallel(now.shape[0] - 2, now.shape[1] - 2):
        here = now[i + 1, j + 1]
        around = now[i, j + 1] + now[i + 2, j + 1] + now[i + 1, j] + now[i + 1, j + 2]
        force = 0.25 * (around - 4 * here) - 0.001 * math.sin(here)
        after[i + 1, j + 1] = 2 * here - before[i + 1, j + 1] + force


def wave_gradient(start: gw.Tensor, keeper: str, steps: int) -> gw.Tensor:
    if keeper == "list":
        u = [start, start, *(gw.zeros_like(start) for _ in range(steps))]
    else:
        u = gw.zeros(steps + 2, *start.shape)
        u[:2] = start
    for t in range(_count(keeper, steps)):
        propagate(u[t], u[t + 1], u[t + 2])
    return gw.autograd.grad(u[-1].square().sum(), start)[0]


def filled_cache(row: gw.Tensor, keeper: str, steps: int) -> gw.Tensor:
    """Each row is computed from the one before it, as in a decoder."""
    with gw.no_grad():
        cache = [None] * (steps + 1) if keeper == "list" else gw.zeros(steps + 1, *row.shape)
        cache[0] = row
        for t in range(_count(keeper, steps)):
            cache[t + 1] = (cache[t] + row).tanh()
        return gw.stack(cache) if keeper == "list" else cache


@dataclass(frozen=True)
class Study:
    title: str
    run: Callable[[gw.Tensor, str, int], gw.Tensor]
    shape: tuple[int, ...]
    steps: int  # of the shorter run
    modes: tuple[str, ...]


STUDIES = {
    "history": Study("a nonlinear wave's gradient", wave_gradient, (128, 128), 100, ("eager", "captured")),
    "cache": Study("slice writes in gw.function", filled_cache, (64, 128), 100, ("captured",)),
}


def _start(state: dict[str, Any], name: str, mode: str, keeper: str, steps: int) -> np.ndarray:
    study = STUDIES[name]
    run = partial(study.run, keeper=keeper, steps=steps)
    first = gw.tensor(
        np.random.default_rng(0).normal(0, 0.1, study.shape), dtype=gw.float32, requires_grad=True
    )
    state["step"] = partial(gw.function(run) if mode == "captured" else run, first)
    return state["step"]().numpy()


def report(name: str, rounds: int, seconds: float) -> None:
    study = STUDIES[name]
    short, long = lengths = study.steps, 10 * study.steps
    for mode in study.modes:
        keepers = KEEPERS[mode]
        with ExitStack() as processes:
            runs = {key: processes.enter_context(closing(Contender())) for key in product(keepers, lengths)}
            found = {key: each.call(_start, name, mode, *key) for key, each in runs.items()}
            for (keeper, steps), answer in found.items():
                if not np.linalg.norm(answer - found["list", steps]) < 1e-3 * np.linalg.norm(answer):
                    raise RuntimeError(f"After {steps} steps, {keeper} and list give different answers.")
            times = take_turns(runs, rounds, seconds)
        print(f"\n{study.title}, {mode}, on states of {study.shape}")
        print(f"  {'':18}{f'{short} steps (ms)':>18}{f'{long} steps (ms)':>18}{'growth':>10}")
        for keeper in keepers:
            cells = "".join(f"{1e3 * statistics.median(times[keeper, steps]):18.4g}" for steps in lengths)
            print(f"  {keeper:18}{cells}{speedup(times[keeper, short], times[keeper, long]):10.1f}")
        for keeper in keepers[1:]:
            costs = (speedup(times["list", steps], times[keeper, steps]) for steps in lengths)
            print(f"  {f'{keeper} / list':18}" + "".join(f"{cost:18.2f}" for cost in costs), flush=True)
