from tests.ops.table import FLOATS, ONE, Row

BLOCK = [[(2, 3, 4, 5)], [(2, 3, 0, 5)]]
PAIRS = [[(3, 37), (3, 37)], [(2, 3, 4, 5)] * 2, [(4,), (4,)], [(), ()], [(2, 3), (4, 3)], [(2, 3), (2, 0)]]


def padding(mode, widths, case=""):
    call = lambda m, x: m.nn.functional.pad(x, widths, mode)  # noqa: E731
    return Row(
        f"pad_{mode}{case}", call, [[(2, 3, 4, 5)], [(3, 4, 5)], [(1, 2, 1, 1)]], FLOATS, strides=False
    )


ROWS = [
    Row("cat", lambda m, a, b: m.cat([a, b, a], 1), [*PAIRS, [(2, 3), (0,)], [(0,), (0,)]]),
    Row("cat_rows", lambda m, a, b: m.concatenate((a, b)), PAIRS),
    Row("cat_promotes", lambda m, a, b: m.concat([a, (b > 0).to(m.int16)], -1), PAIRS),
    Row("stack", lambda m, a, b: [m.stack([a, b], dim) for dim in (0, -1, a.ndim // 2)], PAIRS),
    Row("hstack", lambda m, a, b: m.hstack([a, b]), PAIRS),
    Row("vstack", lambda m, a, b: m.vstack([a, b]), PAIRS),
    Row("split", lambda m, x: m.split(x, 2, -1) + x.split(5), ONE),
    Row("split_with_sizes", lambda m, x: x.split([1, 0, 2], 1) + x.split_with_sizes([2]), BLOCK),
    Row("chunk", lambda m, x: x.chunk(4, -1) + m.chunk(x, 2), ONE),
    Row("tensor_split", lambda m, x: x.tensor_split(4, -1) + m.tensor_split(x, [1, -1, 9]), ONE),
    Row("pad_constant", lambda m, x: m.nn.functional.pad(x, (1, 2, 0, 3), value=1), ONE),
    Row("pad_cropping", lambda m, x: [m.nn.functional.pad(x, each) for each in ((-1, 2), (-1, -1))], ONE),
    padding("reflect", (1, 3, 2, -1)),
    padding("replicate", (7, 0, -1, 2)),
    padding("circular", (5, 1, 2, -1)),
    padding("reflect", (1, 3, 2, 0), "_outward"),
]
