from tests.ops.table import ALL, Row

MATRICES = [[(7, 19), (19, 33)], [(1, 300), (300, 21)], [(21, 9), (9, 1)], [(3, 0), (0, 4)], [(0, 2), (2, 3)]]
BATCHES = [[(3, 7, 5), (3, 5, 18)], [(2, 1, 4, 5), (3, 5, 6)], [(2, 7, 5), (5, 6)], [(4, 5), (2, 5, 3)]]
VECTORS = [[(40,), (40,)], [(0,), (0,)], [(5,), (2, 5, 3)], [(2, 3, 5), (5,)]]


def product(name, call, samples):
    return Row(name, call, samples, dtypes=ALL[1:], low=-2.0, high=2.0, strides=False)


ROWS = [
    product("matmul", lambda m, a, b: a @ b, [*MATRICES, *BATCHES, *VECTORS, [(2, 3), (4, 5)], [(), (2,)]]),
    product("mm", lambda m, a, b: m.mm(a, b), [MATRICES[0], VECTORS[0]]),
    product("bmm", lambda m, a, b: m.bmm(a, b), BATCHES[:2]),
    product("mv", lambda m, a, b: m.mv(a, b), [[(9, 40), (40,)]]),
    product("dot", lambda m, a, b: m.dot(a, b), VECTORS[:2]),
    product("inner", lambda m, a, b: m.inner(a, b), [[(2, 3, 5), (4, 5)], [(3,), ()]]),
    product("outer", lambda m, a, b: m.outer(a, b), [[(3,), (9,)]]),
    product("einsum", lambda m, a, b: m.einsum("bij,bkj->bik", a, b), [[(3, 7, 5), (3, 18, 5)]]),
    product("addmm", lambda m, c, a, b: m.addmm(c, a, b, beta=2, alpha=3), [[(33,), *MATRICES[0]]]),
    product("addmv", lambda m, c, a, b: m.addmv(c, a, b, beta=0), [[(9,), (9, 4), (4,)]]),
    product("baddbmm", lambda m, c, a, b: m.baddbmm(c, a, b), [[(7, 1), *BATCHES[0]]]),
]
