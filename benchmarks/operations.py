"""Operations on a million elements, beside PyTorch: python benchmarks/operations.py [--used] [PATTERN ...]

First come the calls in `ordinary_calls.py` whose operations the example programs use, and then the rest: the
other calls there, and every row of the tests' table. A row's first sample is enlarged along its first size
and along its last, which can give an odd shape, and the worse counts. Above 1, Gradwell is the faster.
"""

import argparse
import importlib
import math
import re
import statistics
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness import Contender, burst, processor, speedup, take_turns
from ordinary_calls import SOURCES, operation_of, step_of
from used_operations import used_operations

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.ops.table import Fixed, Row, all_rows

ELEMENTS, MOST_ELEMENTS = 1_000_000, 20_000_000
BURST_SECONDS = 0.01
DOUBTFUL, MORE_ROUNDS = 0.6, 2  # a call whose first ratio is lower gets these, so that noise lists none
ROWS = {row.name: row for row in all_rows()}


class Timing(NamedTuple):
    ratio: float
    ours: float
    theirs: float


def enlargements(sample: Sequence[Any]) -> Iterator[list[Any]]:
    """Equal sizes grow together, and indices are repeated to fit."""
    shapes = [np.shape(each.array) if isinstance(each, Fixed) else each for each in sample]
    largest = max(shapes, key=math.prod, default=())
    for size in dict.fromkeys(n for n in (*largest[:1], *largest[-1:]) if n > 1):
        times = round((ELEMENTS / max(math.prod(largest), 1)) ** (1 / largest.count(size)))
        factors = [[times if n == size else 1 for n in shape] for shape in shapes]
        if max(math.prod(shape) * math.prod(each) for shape, each in zip(shapes, factors)) <= MOST_ELEMENTS:
            yield [
                Fixed(np.tile(old.array, each)) if isinstance(old, Fixed) else (*map(int.__mul__, old, each),)
                for old, each in zip(sample, factors)
            ]


def operands(module: Any, row: Row, sample: Sequence[Any]) -> list[Any]:
    generator, dtype = np.random.default_rng(0), "float32" if "float32" in row.dtypes else row.dtypes[-1]
    arrays = [
        each.array if isinstance(each, Fixed) else generator.uniform(row.low, row.high, each).astype(dtype)
        for each in sample
    ]
    return [module.from_numpy(np.array(each)) for each in arrays]


def is_too_large(module: Any, row: Row, given: Sequence[Any]) -> bool:
    with suppress(RuntimeError, TypeError, ValueError, IndexError):  # some need data
        found = row.call(module, *(each.to("meta") for each in given))
        results = found if isinstance(found, tuple | list) else [found]
        return any(module.is_tensor(each) and each.numel() > MOST_ELEMENTS for each in results)
    return False


def first_round(state: dict[str, Any], library: str, name: str, way: int | None) -> float | None:
    """In the contender's process. None if PyTorch refuses a row's larger sample, or its result is huge."""
    warnings.simplefilter("ignore")
    module = importlib.import_module(library)
    if way is None:
        state["step"] = step_of(module, name)
    else:
        row = ROWS[name]
        given = operands(module, row, [*enlargements(row.samples[0])][way])
        state["step"] = partial(row.call, module, *given)
        if library == "torch" and is_too_large(module, row, given):
            return None
    try:
        state["step"]()  # which compiles
    except (RuntimeError, TypeError, ValueError, IndexError):
        if library != "torch" or way is None:
            raise
        return None
    return burst(state, BURST_SECONDS)


def measure(contenders: Mapping[str, Contender], name: str, way: int | None = None) -> Timing | None:
    if (first := contenders["torch"].call(first_round, "torch", name, way)) is None:
        return None
    peer, own = [first], [contenders["gradwell"].call(first_round, "gradwell", name, way)]
    if speedup(own, peer) < DOUBTFUL:
        more = take_turns(contenders, MORE_ROUNDS, BURST_SECONDS)
        peer, own = peer + more["torch"], own + more["gradwell"]
    return Timing(speedup(own, peer), statistics.median(own), statistics.median(peer))


def report(title: str, found: Mapping[str, Timing], worst: int) -> None:
    if not found:
        return
    ratios = [each.ratio for each in found.values()]
    mean, slow = statistics.geometric_mean(ratios), sum(each < 0.5 for each in ratios)
    print(f"\n{title}: {len(found)}, with a geometric mean of {mean:.2f}, and {slow} below 0.5")
    print(f"  {'':62}{'ratio':>8}{'Gradwell (ms)':>15}{'PyTorch (ms)':>15}")
    for name in sorted(found, key=found.__getitem__)[:worst]:
        ratio, ours, theirs = found[name]
        print(f"  {name:62}{ratio:8.2f}{1e3 * ours:15.4f}{1e3 * theirs:15.4f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="only calls and rows that contain one")
    parser.add_argument("--used", action="store_true", help="only the calls that the programs use")
    parser.add_argument("--worst", type=int, default=30, help="how many to list in each table")
    options, used = parser.parse_args(), used_operations()

    def chosen(names: Sequence[str]) -> list[str]:
        return [name for name in names if any(each in name for each in options.patterns or [""])]

    # Operators and square brackets have no name, and all count as used.
    calls = [source for source in chosen(SOURCES) if operation_of(source) in (*used, None)]
    others = [] if options.used else [source for source in chosen(SOURCES) if source not in calls]
    rows = [] if options.used else chosen(list(ROWS))
    if not (calls or others or rows):
        parser.error(f"no call or row contains {' or '.join(options.patterns)}")
    print(processor())
    with closing(Contender()) as theirs, closing(Contender()) as ours:
        timed = partial(measure, {"torch": theirs, "gradwell": ours})
        report("Calls that the programs use", {source: timed(source) for source in calls}, options.worst)
        rest, left_out = {source: timed(source) for source in others}, []
        for name in rows:
            ways = range(len([*enlargements(ROWS[name].samples[0])]))
            if found := [timing for way in ways if (timing := timed(name, way))]:
                is_used = any(re.match(f"{each}(_| |$)", name) for each in used)
                rest[f"row {name}{' *' * is_used}"] = min(found)
            else:
                left_out.append(name)
    report("The rest, with * on the rows of a used operation", rest, options.worst)
    if left_out:
        print("Not enlarged:", ", ".join(left_out))


if __name__ == "__main__":
    main()
