"""Simulations beside Taichi's, Warp's and JAX's: python benchmarks/kernels.py [WORKLOAD ...]

"eager" and "captured" are Gradwell's, with bounds checks on. Each workload is timed forward, and with its
gradient, which includes a forward pass. A ratio above 1 means that Gradwell is faster.

A contender's gradient must match finite differences of its own results, or it is reported as wrong and left
out of the ratios. Those that remain must agree with each other, in results and in gradients.
"""

import argparse
import importlib
import os
import statistics
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

import long_runs
import numpy as np
from harness import Contender, processor, speedup, take_turns
from simulations import WORKLOADS, input_of

BURST_SECONDS = 0.3
MODES = ("forward", "gradient")
AGREEMENT = 1e-3  # between float32 arrays, relative to their norm
NUDGE, SLOPE_AGREEMENT = 1e-3, 0.02  # the finite difference's largest step, and its relative tolerance


@dataclass(frozen=True)
class Entrant:
    library: str  # its simulations are in LIBRARY_kernels.py
    options: Mapping[str, Any] = field(default_factory=dict)


_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "TI_LOG_LEVEL": "warn", "TI_SKIP_VERSION_CHECK": "ON"}
ENTRANTS = {
    "eager": Entrant("gradwell", {"captured": False}),
    "captured": Entrant("gradwell", {"captured": True}),
    "taichi": Entrant("taichi", {"threads": _CORES}),
    # On one thread Taichi needs no atomics, which can outweigh a second core.
    "taichi-serial": Entrant("taichi", {"threads": 1}),
    "warp": Entrant("warp"),
    "jax": Entrant("jax"),
}
OURS = [name for name, entrant in ENTRANTS.items() if entrant.library == "gradwell"]


@dataclass(frozen=True)
class Answers:
    result: np.ndarray
    gradient: np.ndarray
    slope_error: float  # of the gradient along itself, relative to a finite difference

    @property
    def is_right(self) -> bool:
        return self.slope_error < SLOPE_AGREEMENT


def answer(state: dict[str, Any], name: str, workload: str) -> Answers:
    """In the contender's process: build the simulation, and check its gradient."""
    entrant, x = ENTRANTS[name], input_of(workload)
    simulation = getattr(importlib.import_module(f"{entrant.library}_kernels"), workload)(**entrant.options)

    def run(mode: str, at: np.ndarray) -> np.ndarray:
        found = getattr(simulation, mode)(simulation.put(at.astype(np.float32)))
        return np.array(simulation.get(found), np.float64)

    run("gradient", x)  # so that the answers show anything that one run leaves behind for the next
    result, gradient = run("forward", x), run("gradient", x)
    step = NUDGE * gradient / abs(gradient).max()
    slope = (np.square(run("forward", x + step)).sum() - np.square(run("forward", x - step)).sum()) / 2
    state.update(simulation=simulation, input=simulation.put(x))
    return Answers(result, gradient, abs((gradient * step).sum() / slope - 1))


def choose(state: dict[str, Any], mode: str) -> None:
    state["step"] = partial(getattr(state["simulation"], mode), state["input"])


def differences(answers: Mapping[str, Answers]) -> dict[str, list[float]]:
    """How far each result and gradient is from those of the first contender whose gradient is right."""
    if wrong := [name for name in OURS if name in answers and not answers[name].is_right]:
        raise RuntimeError(f"Gradwell's gradient doesn't match finite differences: {', '.join(wrong)}.")
    first = next((each for each in answers.values() if each.is_right), next(iter(answers.values())))
    found = {}
    for name, each in answers.items():
        pairs = (each.result, first.result), (each.gradient, first.gradient)
        found[name] = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]
        if not all(gap < AGREEMENT for gap in found[name][: 1 + each.is_right]):
            raise RuntimeError(f"The result and gradient of {name} differ from the others' by {found[name]}.")
    return found


def measure(workload: str, names: Sequence[str], rounds: int) -> dict[str, dict[str, list[float]]]:
    """Print a table. The result has, for each mode, the times of the contenders that are right in it."""
    with ExitStack() as processes:
        contenders = {name: processes.enter_context(closing(Contender(_ENVIRONMENT))) for name in names}
        answers = {name: each.call(answer, name, workload) for name, each in contenders.items()}
        gaps, times = differences(answers), {}
        for mode in MODES:
            for contender in contenders.values():
                contender.call(choose, mode)
            times[mode] = take_turns(contenders, rounds, BURST_SECONDS)

    def row(label: str, *cells: str) -> None:
        print(f"  {label:15}" + "".join(f"{cell:>17}" for cell in cells))

    print(f"\n{workload}")
    row("", "forward (ms)", "gradient (ms)", "result differs", "gradient differs")
    for name in names:
        milliseconds = [f"{1e3 * statistics.median(times[mode][name]):.4g}" for mode in MODES]
        row(name, *milliseconds, *(f"{gap:.0e}" for gap in gaps[name]))
        if not answers[name].is_right:
            print(f"  {name}'s gradient is WRONG: {answers[name].slope_error:.0%} off finite differences")
            del times["gradient"][name]
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument(
        "--contenders", default=",".join(ENTRANTS), metavar="NAME,...", help=", ".join(ENTRANTS)
    )
    parser.add_argument("--rounds", type=int, default=5)
    for name, study in long_runs.STUDIES.items():
        parser.add_argument(f"--{name}", action="store_true", help=f"instead, time {study.title}")
    options = parser.parse_args()
    chosen = set(options.contenders.split(","))
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no workload is named {', '.join(sorted(unknown))}")
    if unknown := chosen - ENTRANTS.keys():
        parser.error(f"no contender is named {', '.join(map(repr, sorted(unknown)))}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    studies = [name for name in long_runs.STUDIES if getattr(options, name)]
    if studies and (options.workloads or chosen != ENTRANTS.keys()):
        parser.error(f"--{studies[0]} has its own workload and contenders")
    print(processor())
    if studies:
        for name in studies:
            long_runs.report(name, options.rounds, BURST_SECONDS)
        return
    names = [name for name in ENTRANTS if name in chosen and find_spec(ENTRANTS[name].library)]
    for name in sorted(chosen - set(names)):
        print(f"Skipping {name}: {ENTRANTS[name].library} is not installed.")
    if not names:
        parser.error("none of these contenders is installed")
    ratios: dict[str, dict[str, float]] = {}
    for workload in options.workloads or WORKLOADS:
        for mode, times in measure(workload, names, options.rounds).items():
            peers = [name for name in times if name not in OURS]
            for ours in (name for name in OURS if name in times and peers):
                ratio, rival = min((speedup(times[ours], times[peer]), peer) for peer in peers)
                ratios.setdefault(title := f"{mode}, {ours} against the fastest peer", {})[workload] = ratio
                print(f"  {title}: {ratio:.2f} ({rival})")
        print(end="", flush=True)
    print()
    for title, each in ratios.items():
        mean, lowest = statistics.geometric_mean(each.values()), min(each, key=each.__getitem__)
        print(f"{title}: geometric mean {mean:.2f}, lowest {each[lowest]:.2f} ({lowest})")


if __name__ == "__main__":
    main()
