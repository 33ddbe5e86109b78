"""The eager training step beside PyTorch's: python benchmarks/training.py [--ragged] [WORKLOAD ...]

Each framework runs as it comes ("default") and channels-last with fused Adam ("tuned"). The ratio is of the
faster of each. Memory is the peak above the size after import, the lower of the two; it needs Linux.
"""

import argparse
import importlib
import re
import statistics
import sys
from pathlib import Path
from typing import Any

from harness import Contender, processor, speedup, take_turns
from workloads import WORKLOADS, training_step

LIBRARIES = ("gradwell", "torch")
VARIANTS = [(library, tuned) for library in LIBRARIES for tuned in (False, True)]


def _resident_megabytes(field: str) -> float:
    found = (
        re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
        if sys.platform == "linux"
        else None
    )
    return int(found[1]) / 1024 if found else float("nan")


def prepare(state: dict[str, Any], library: str, tuned: bool, name: str, ragged: bool) -> float:
    """Run the first steps, and give the megabytes that they took."""
    module = importlib.import_module(library)
    if library == "torch":
        importlib.import_module(
            "torch._dynamo"
        )  # its optimisers load this on first use, and that is an import
    before = _resident_megabytes("VmRSS")
    state["step"] = training_step(module, name, ragged, tuned)
    for _ in range(5):
        state["step"]()
    return _resident_megabytes("VmHWM") - before


def measure(name: str, ragged: bool, rounds: int) -> tuple[dict[Any, list[float]], dict[Any, float]]:
    warming = Contender()  # fills the kernel cache
    for tuned in (False, True):
        warming.call(prepare, "gradwell", tuned, name, ragged)
    warming.close()
    contenders = {variant: Contender() for variant in VARIANTS}
    memory = {
        variant: contender.call(prepare, *variant, name, ragged) for variant, contender in contenders.items()
    }
    times = take_turns(contenders, rounds, 0.3)
    for contender in contenders.values():
        contender.close()
    return times, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--ragged", action="store_true", help="use odd sizes")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"no workload is named {', '.join(sorted(unknown))}")
    print(processor())
    print(f"{'':8}{'Gradwell (ms)':>20}{'PyTorch (ms)':>20}{'':8}{'peak memory (MB)':>20}")
    print(
        f"{'':8}{'default':>10}{'tuned':>10}{'default':>10}{'tuned':>10}{'ratio':>8}{'Gradwell':>10}{'PyTorch':>10}"
    )
    ratios = []
    for name in options.workloads or WORKLOADS:
        times, memory = measure(name, options.ragged, options.rounds)
        best = [
            min(times[library, False], times[library, True], key=statistics.median) for library in LIBRARIES
        ]
        ratios.append(speedup(*best))
        steps = "".join(f"{1e3 * statistics.median(each):10.3g}" for each in times.values())
        peaks = "".join(
            f"{min(memory[library, False], memory[library, True]):10.0f}" for library in LIBRARIES
        )
        print(f"{name:8}{steps}{ratios[-1]:8.2f}{peaks}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
