from tests.ops.table import FLOATS, Row

# Long lines, short ones, strided ones, and none.
LINES = [[(3, 137)], [(45, 10)], [(2, 3, 4, 5)], [(0, 3)], [(3, 0)], [(5,)], [()]]

ROWS = [
    Row("softmax", lambda m, x: (m.softmax(x, -1), x.softmax(dim=0)), LINES, FLOATS),
    Row("log_softmax", lambda m, x: (m.log_softmax(x, -1), x.log_softmax(0)), LINES, FLOATS),
    Row("softmax_of_middle", lambda m, x: x.softmax(1, dtype=m.float64), [[(2, 150, 35)], [(4,)]]),
    Row("softmax_of_large", lambda m, x: x.softmax(1), LINES[:2], FLOATS, low=9990.0, high=10000.0),
]
