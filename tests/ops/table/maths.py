import numpy as np

from tests.ops.table import FLOATS, ONE, TWO, Fixed, Row
from tests.ops.table.arithmetic import function, in_place

THREE = [[(3, 37)] * 3, [(2, 3, 4, 5), (3, 1, 5), (5,)], [(9,), (4, 1), ()], [(0, 3), (3,), (1,)], [()] * 3]
HALVES = Fixed(np.array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 15.0, 25.0, 1e30], "float32"))

ANYWHERE = ("exp", "exp2", "expm1", "sin", "cos", "atan", "sinh", "cosh", "tanh", "asinh", "sigmoid", "erf")

ROWS = [
    *(function(name, ONE) for name in (*ANYWHERE, "erfc", "floor", "ceil", "round", "trunc", "frac")),
    *(function(name, ONE, low=0.1) for name in ("log", "log2", "log10", "log1p", "rsqrt")),
    *(function(name, ONE, low=-0.99, high=0.99) for name in ("asin", "acos", "atanh", "erfinv")),
    function("tan", ONE, low=-1.5, high=1.5),
    function("acosh", ONE, low=1.05),
    function("logit", ONE, low=0.01, high=0.99),
    Row("logit outside", lambda m, x: m.logit(x), ONE, low=1.1, order=1),
    Row("logit eps", lambda m, x: m.logit(x, 0.2), ONE, low=-0.5, high=1.5),
    *(function(name, TWO) for name in ("atan2", "hypot", "logaddexp", "copysign")),
    function("xlogy", TWO, low=0.1),
    Row("xlogy of zero", lambda m, x, y: m.xlogy(x * 0, y), TWO, dtypes=FLOATS, order=0),
    Row("xlogy numbers", lambda m, x: m.xlogy(2.0, x) + m.xlogy(x, 3.0), ONE, low=0.1),
    Row("copysign number", lambda m, x: m.copysign(x, -1.0), ONE),
    Row("round decimals", lambda m, x: m.round(x, decimals=2), ONE),
    Row("round halves", lambda m, x: (x.round(), x.round(decimals=-1)), [[HALVES]], FLOATS, order=0),
    function("nan_to_num", ONE),
    Row("nan_to_num given", lambda m, x: x.clone().nan_to_num_(1.0, 2.0, -3.0), ONE),
    function("lerp", THREE),
    Row("lerp number", lambda m, a, b: m.lerp(a, b, 0.7), TWO),
    Row("addcmul", lambda m, *operands: m.addcmul(*operands, value=2), THREE),
    Row("addcmul fraction", lambda m, *operands: m.addcmul(*operands, value=2.5), THREE),
    Row("addcdiv", lambda m, *operands: m.addcdiv(*operands, value=0.5), THREE, low=0.5),
    *(in_place(name, ONE) for name in ("exp_", "sin_", "tanh_", "sigmoid_", "round_")),
    *(in_place(name, THREE, low=0.5) for name in ("lerp_", "addcmul_", "addcdiv_")),
    in_place("logit_", ONE, low=0.01, high=0.99, dtypes=FLOATS),
]
