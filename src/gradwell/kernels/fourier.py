"""The Fourier transform of many real lines whose length is a power of two, with a line in each SIMD lane.

A line's even and odd samples are the parts of a complex line of half the length. That is transformed by
Stockham's method, which moves between two buffers and so needs no reordering, and is then untangled.
"""

import math

from gradwell.compiler import maths
from gradwell.compiler.language import Buffer, lanes, load, scratch, store, target, tasks, unroll
from gradwell.compiler.types import float64
from gradwell.kernels.complex_maths import Pair, add, multiply, scale
from gradwell.kernels.vectors import ceil_div, transpose
from gradwell.runtime.kernel import kernel

TOGETHER = 8  # lines in one task, at most
LONGEST = 1 << 13  # beyond this, a task's two buffers leave the second-level cache


@kernel
def real_fourier(x: Buffer, out: Buffer, lines: int, length: int, factor: float) -> None:
    """Both are contiguous, and neither size is below `TOGETHER`. A line of `out` has `length + 2` parts."""
    width, half, parts = min(TOGETHER, target().lanes(x.dtype)), length // 2, length + 2
    cosines, sines = scratch(x.dtype, half + 1), scratch(x.dtype, half + 1)
    for k in lanes(half + 1):
        angle = float64(k) * -math.tau / float64(length)
        cosines[k], sines[k] = maths.cos(angle), maths.sin(angle)
    cosines[half // 2], sines[half] = 0, 0

    for task in tasks(ceil_div(lines, width), cost=24 * length):
        first = min(task * width, lines - width)  # the last task moves back until it fits
        data, source = scratch(x.dtype, 2 * parts * width), 0

        def read(k: int) -> Pair:
            return load(data, (source + 2 * k) * width, width), load(
                data, (source + 2 * k + 1) * width, width
            )

        def write(k: int, z: Pair) -> None:
            for part in unroll(2):
                store(data, (parts - source + 2 * k + part) * width, z[part])

        for j in range(0, length, width):
            tile = transpose([load(x, (first + line) * length + j, width) for line in range(width)])
            for k in unroll(width):
                store(data, (j + k) * width, tile[k])
        run = 1
        while run < half:
            for start in range(0, half // 2, run):
                turn = cosines[2 * start], sines[2 * start]
                for k in range(start, start + run):
                    a, b = read(k), read(k + half // 2)
                    write(start + k, add(a, b))
                    write(start + k + run, multiply((a[0] - b[0], a[1] - b[1]), turn))
            run, source = 2 * run, parts - source
        for k in range(half + 1):
            a, b = read(k & half - 1), read(-k & half - 1)
            even, odd = (a[0] + b[0], a[1] - b[1]), (a[1] + b[1], b[0] - a[0])
            write(k, scale(add(even, multiply(odd, (cosines[k], sines[k]))), 0.5 * factor))
        for j in range(0, parts, width):
            left = min(j, parts - width)
            tile = transpose([load(data, (parts - source + left + k) * width, width) for k in range(width)])
            for line in unroll(width):
                store(out, (first + line) * parts + left, tile[line])
