"""Every row of the tests' table of operations beside PyTorch: python benchmarks/operations.py [ROW ...]

A row's first sample is enlarged to a million elements in two ways: along its first size, and along its last.
The worse ratio counts, and one above 1 means that Gradwell is faster. Rows that can't be enlarged are listed.
"""

import argparse
import importlib
import math
import statistics
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import Contender, processor, speedup, take_turns

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.ops.table import Fixed, Row, all_rows

ELEMENTS, MOST_ELEMENTS = 1_000_000, 20_000_000
BURST_SECONDS = 0.01
ROWS = {row.name: row for row in all_rows()}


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


def prepare(state: dict[str, Any], library: str, name: str, way: int) -> bool:
    """In the contender's process. False if PyTorch refuses the larger sample, or its result is huge."""
    warnings.simplefilter("ignore")
    module, row = importlib.import_module(library), ROWS[name]
    given = operands(module, row, [*enlargements(row.samples[0])][way])
    state["step"] = partial(row.call, module, *given)
    if library != "torch":
        state["step"]()  # which compiles
        return True
    with suppress(RuntimeError, TypeError, ValueError, IndexError):  # some need data
        found = row.call(module, *(each.to("meta") for each in given))
        results = found if isinstance(found, tuple | list) else [found]
        if any(module.is_tensor(each) and each.numel() > MOST_ELEMENTS for each in results):
            return False
    with suppress(RuntimeError, TypeError, ValueError, IndexError):
        state["step"]()
        return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW")
    parser.add_argument("--worst", type=int, default=30, help="how many rows to list")
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"no row is named {', '.join(sorted(unknown))}")
    print(processor())
    found: dict[str, tuple[float, float, float]] = {}
    with closing(Contender()) as theirs, closing(Contender()) as ours:
        contenders = {"torch": theirs, "gradwell": ours}
        for name in options.rows or ROWS:
            for way in range(len([*enlargements(ROWS[name].samples[0])])):
                if all(each.call(prepare, library, name, way) for library, each in contenders.items()):
                    peer, own = take_turns(contenders, 1, BURST_SECONDS).values()
                    result = speedup(own, peer), statistics.median(own), statistics.median(peer)
                    found[name] = min(found.get(name, result), result)
    print(f"  {'':32}{'ratio':>8}{'Gradwell (ms)':>15}{'PyTorch (ms)':>15}")
    for name in sorted(found, key=found.__getitem__)[: options.worst]:
        ratio, own_time, peer_time = found[name]
        print(f"  {name:32}{ratio:8.2f}{1e3 * own_time:15.3f}{1e3 * peer_time:15.3f}")
    ratios = [each[0] for each in found.values()] or [1.0]
    mean, slow = statistics.geometric_mean(ratios), sum(each < 0.5 for each in ratios)
    print(f"{len(found)} rows: geometric mean {mean:.2f}, and {slow} below 0.5")
    print("Not enlarged:", ", ".join(name for name in options.rows or ROWS if name not in found) or "none")


if __name__ == "__main__":
    main()
