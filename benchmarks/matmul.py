"""`a @ b` beside NumPy's OpenBLAS, on one thread and on all: python benchmarks/matmul.py"""

import argparse
import statistics
from typing import Any

from harness import Contender, processor, speedup, take_turns

# Rows, depth, columns, and which operands are stored transposed.
SHAPES = {
    "square": [(n, n, n, "") for n in (64, 128, 256, 512, 1024, 2048)],
    "skinny": [
        (64, 2048, 2048, ""),
        (2048, 64, 2048, ""),
        (2048, 2048, 64, ""),
        (64, 2048, 64, ""),
        (2048, 64, 64, ""),
    ],
    "transposed": [
        (256, 256, 256, "ab"),
        (1024, 1024, 1024, "a"),
        (1024, 1024, 1024, "b"),
        (64, 2048, 2048, "b"),
        (2048, 2048, 64, "a"),
    ],
    "ragged": [(67, 129, 93, ""), (333, 1025, 130, "a"), (1001, 515, 777, "b"), (2047, 1531, 1999, "")],
}


def prepare(
    state: dict[str, Any], library: str, dtype: str, rows: int, depth: int, columns: int, transposed: str
) -> None:
    import numpy as np

    generator = np.random.default_rng(0)
    a, b = (generator.random(shape, dtype) for shape in ((rows, depth), (depth, columns)))
    a, b = (np.asfortranarray(x) if name in transposed else x for name, x in zip("ab", (a, b)))
    if library == "numpy":
        out = a @ b  # written again each time, so NumPy pays for no allocation
        state["step"] = lambda: np.matmul(a, b, out=out)
    else:
        import gradwell as gw

        left, right = gw.from_numpy(a).clone(), gw.from_numpy(b).clone()
        np.testing.assert_allclose((left @ right).numpy(), a @ b, rtol=1e-4)
        state["step"] = lambda: left @ right


def blas(_: dict[str, Any]) -> str:
    import numpy  # noqa: F401 (loads the library that is asked about)
    from threadpoolctl import threadpool_info

    return ", ".join(
        f"{each['internal_api']} {each['version']} ({each.get('architecture')})" for each in threadpool_info()
    )


def main() -> None:
    import gradwell as gw

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for threads in sorted({1, gw.get_num_threads()}):
        environment = {"OPENBLAS_NUM_THREADS": str(threads), "GRADWELL_NUM_THREADS": str(threads)}
        unset = dict.fromkeys(["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"])  # they would pin it to older kernels
        contenders = {library: Contender({**environment, **unset}) for library in ("gradwell", "numpy")}
        print(f"\n{processor()}; {options.dtype}; threads: {threads}; {contenders['numpy'].call(blas)}")
        print(f"{'':11}{'shape':>22}{'Gradwell':>10}{'OpenBLAS':>10}{'ratio':>7}   (GFLOP/s)")
        ratios = []
        for kind, shapes in SHAPES.items():
            for rows, depth, columns, transposed in shapes:
                for library, contender in contenders.items():
                    contender.call(prepare, library, options.dtype, rows, depth, columns, transposed)
                times = take_turns(contenders, options.rounds, 0.05)
                ratios.append(speedup(*times.values()))
                ours, theirs = (
                    2e-9 * rows * depth * columns / statistics.median(each) for each in times.values()
                )
                shape = f"{rows}x{depth}x{columns} {transposed:2}"
                print(f"{kind:11}{shape:>22}{ours:10.0f}{theirs:10.0f}{ratios[-1]:7.2f}")
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")
        for contender in contenders.values():
            contender.close()


if __name__ == "__main__":
    # NumPy reads its settings on import, so the contenders import it only once theirs are in place.
    main()
