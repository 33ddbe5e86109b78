from tests.ops.table import FLOATS, INTEGERS, ONE, Row

NUMBERS = (*INTEGERS, *FLOATS)
WIDE = [*ONE, [(5, 300)], [(1, 1)]]

ROWS = [
    Row("cumsum", lambda m, x: (x.cumsum(0), m.cumsum(x, -1)), WIDE),
    Row("cumsum_dtype", lambda m, x: x.cumsum(0, dtype=m.float64), ONE),
    Row("cumsum_", lambda m, x: x.clone().cumsum_(0), ONE, NUMBERS),
    Row("cumprod", lambda m, x: (x.cumprod(0), m.cumprod(x, -1)), WIDE, low=-1.5, high=1.5),
    Row("cumprod_zeros", lambda m, x: (x * (x > -0.5)).cumprod(-1), [[(9, 6)]], FLOATS, low=-1.5, high=1.5),
    Row("cumprod_", lambda m, x: x.clone().cumprod_(0), ONE, NUMBERS),
]
