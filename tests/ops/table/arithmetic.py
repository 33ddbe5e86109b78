import operator

import numpy as np

from tests.ops.table import ALL, FLOATS, INTEGERS, ONE, TWO, Fixed, Row

MASK = Fixed(np.arange(37) % 3 == 0)


def function(name, samples, **options):
    return Row(name, lambda m, *operands: getattr(m, name)(*operands), samples, **options)


def in_place(name, samples, **options):
    return Row(name, lambda m, x, *others: getattr(x.clone(), name)(*others), samples, **options)


def with_numbers(symbol, **options):
    apply = getattr(operator, symbol)
    return [
        Row(f"x {symbol} 3", lambda m, x: apply(x, 3), ONE, **options),
        Row(f"x {symbol} 2.5", lambda m, x: apply(x, 2.5), ONE, **options),
        Row(f"2 {symbol} x", lambda m, x: apply(2, x), ONE, **{"order": 1, **options}),
    ]


ROWS = [
    *(function(name, TWO) for name in ("add", "sub", "mul", "div", "rsub", "maximum", "minimum")),
    *(
        function(name, TWO, order=0)
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "isclose", "floor_divide")
    ),
    *(function(name, TWO, order=0) for name in ("logical_and", "logical_or", "logical_xor", "equal")),
    *(function(name, TWO, order=1) for name in ("remainder", "fmod")),
    *(function(f"bitwise_{name}", TWO, dtypes=("bool", *INTEGERS)) for name in ("and", "or", "xor")),
    *(function(f"bitwise_{name}_shift", TWO, dtypes=INTEGERS, high=70) for name in ("left", "right")),
    function("bitwise_not", ONE, dtypes=("bool", *INTEGERS)),
    *(function(name, ONE) for name in ("neg", "abs", "sign", "square", "reciprocal", "clone", "positive")),
    *(function(name, ONE, order=0) for name in ("isnan", "isinf", "isfinite", "logical_not")),
    function("sqrt", ONE, low=0.1),
    function("pow", TWO, low=0.2),
    *(in_place(name, TWO) for name in ("add_", "sub_", "mul_", "div_", "copy_")),
    in_place("pow_", TWO, low=0.2, dtypes=FLOATS),
    in_place("zero_", ONE),
    *(row for symbol in ("add", "sub", "mul", "truediv") for row in with_numbers(symbol)),
    *with_numbers("pow", low=0.2, dtypes=ALL[1:]),
    *with_numbers("floordiv", order=0),
    *with_numbers("mod", order=0),  # PyTorch has no gradient for `2 % x`
    *with_numbers("lt", order=0),
    Row("add alpha", lambda m, a, b: m.add(a, b, alpha=3), TWO),
    Row("sub alpha", lambda m, a, b: m.sub(a, b, alpha=0.5), TWO),
    Row("div trunc", lambda m, a, b: m.div(a, b, rounding_mode="trunc"), TWO, order=1),
    Row("mixed dtypes", lambda m, a, b: a * b.double() + b.to(m.int8), TWO, nonfinite=False),
    Row("where", lambda m, c, a, b: m.where(c, a, b), [[MASK, (3, 37), (37,)], [MASK, (), (0, 1)]]),
    Row("where number", lambda m, c, a: m.where(c, a, 0.5), [[MASK, (3, 37)]]),
    Row("masked_fill", lambda m, x, c: x.masked_fill(c, 2.5), [[(3, 37), MASK]], strides=False),
    Row("masked_fill_", lambda m, x, c, v: x.clone().masked_fill_(c, v), [[(3, 37), MASK, ()]]),
    Row("clamp", lambda m, x: m.clamp(x, 1, 2.5), ONE),
    Row("clamp min", lambda m, x: x.clamp(min=1), ONE),
    Row("clamp tensors", lambda m, x, low, high: x.clamp(low, high), [[(3, 37), (37,), (3, 1)]]),
    Row("fill_", lambda m, x: x.clone().fill_(3), ONE),
    Row("to float64", lambda m, x: x.to(m.float64), ONE),
    Row("to int32", lambda m, x: x.int(), ONE, nonfinite=False, order=0),
    Row("to bool", lambda m, x: x.bool(), ONE, order=0),
    Row("contiguous", lambda m, x: x.contiguous(), ONE),
    Row(
        "channels_last", lambda m, x: x.contiguous(memory_format=m.channels_last), [[(2, 19, 5, 7)], [(3, 4)]]
    ),
    *(function(name, ONE, order=0) for name in ("zeros_like", "ones_like")),
]
