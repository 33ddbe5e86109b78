from tests.ops.table import ONE, TWO, Row
from tests.ops.table.reductions import over_dims

ROWS = [
    *over_dims("amax"),
    *over_dims("amin"),
    *over_dims("max", several=False, strides=False),
    *over_dims("min", several=False, strides=False),
    *over_dims("argmax", several=False),
    *over_dims("argmin", several=False),
    Row("max_of_pairs", lambda m, a, b: (m.max(a, b), a.min(other=b)), TWO),
    Row("max_with_ties", lambda m, x: (x.round().max(), x.round().amin(-1), x.round().argmax()), ONE),
    Row("argmax_keeping_dims", lambda m, x: x.argmax(keepdim=True), ONE),
]
