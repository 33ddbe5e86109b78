from tests.ops.table import FLOATS, INTEGERS, ONE, Row

LONG = [*ONE, [(2, 700)]]

ROWS = [
    Row("sort", lambda m, x: m.sort(x, stable=True), LONG),
    Row("sort_descending", lambda m, x: x.sort(dim=0, descending=True, stable=True), [*ONE, [(300, 2)]]),
    Row("argsort", lambda m, x: x.argsort(stable=True), LONG, order=0),
    Row("topk", lambda m, x: m.topk(x, 2), LONG, FLOATS),
    Row("topk_smallest", lambda m, x: x.topk(100, 0, largest=False), [[(300, 2)], [(99,)]], FLOATS),
    Row("topk_integers", lambda m, x: x.topk(3).values, LONG, INTEGERS),
]
