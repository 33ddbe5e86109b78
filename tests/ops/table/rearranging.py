from tests.ops.table import FLOATS, INTEGERS, ONE, TWO, Fixed, Row

BLOCK = [[(2, 3, 4, 5)], [(2, 3, 0, 5)]]
MATRICES = [[(3, 37)], [(5, 2)], [(2, 3, 4, 5)], [(0, 3)], [(4,)]]

ROWS = [
    Row(
        "as_strided",
        lambda m, x: (m.as_strided(x.clone(), (2, 3), (7, 2), 1), x.clone()[1].as_strided((3, 3), (1, 1))),
        [[(4, 6)], [(2, 2)]],
    ),
    Row(
        "as_strided_overlap",
        lambda m, x: x.clone().expand(3, 6)[:, 2:].as_strided((2, 2), (3, 1), 0),
        [[(6,)]],
    ),
    Row("unfold", lambda m, x: (x.unfold(-1, 3, 2), x.unfold(-1, 2, 3)), ONE),
    Row("unfold_first", lambda m, x: (x.unfold(0, 1, 1), x.unfold(0, len(x.shape) // 2, 1)), ONE),
    Row("unflatten", lambda m, x: m.unflatten(x, 2, (2, -1)), [*BLOCK, [(1, 1, 3)]]),
    Row("movedim", lambda m, x: (m.movedim(x, 0, -1), x.movedim((3, 0), (0, 1))), BLOCK),
    Row("ravel", lambda m, x: m.ravel(x), ONE),
    Row("broadcast_to", lambda m, x: m.broadcast_to(x, (2, 3, 37)), ONE),
    Row("broadcast_tensors", lambda m, a, b: m.broadcast_tensors(a, b), TWO),
    Row("broadcast_shapes", lambda m, a, b: tuple(m.broadcast_shapes(a.shape, b.shape, 1)), TWO, order=0),
    Row("atleast_nd", lambda m, x: (m.atleast_1d(x), m.atleast_2d(x), *m.atleast_3d(x, x)), [*ONE, [(3,)]]),
    Row(
        "meshgrid",
        lambda m, a, b: m.meshgrid(a, b, indexing="ij") + m.meshgrid([a, b, a], indexing="xy"),
        [[(3,), (4,)], [(), (2,)], [(2, 2), (2,)]],
    ),
    Row(
        "diagonal",
        lambda m, x: (x.diagonal(), m.diagonal(x, 1, -1, 0), x.diagonal(-2), x.diagonal(40)),
        MATRICES,
    ),
    Row("diag", lambda m, x: (x.diag(), m.diag(x, -1)), MATRICES),
    Row("diag_embed", lambda m, x: (x.diag_embed(), m.diag_embed(x, -1, -1, 0)), MATRICES),
    Row("trace", lambda m, x: m.trace(x), MATRICES, (*INTEGERS, *FLOATS)),
    Row("tril", lambda m, x: (x.tril(), m.tril(x, -1), x.clone().tril_(2)), MATRICES),
    Row("triu", lambda m, x: (x.triu(), m.triu(x, -1), x.clone().triu_(99)), MATRICES),
    Row("flip", lambda m, x: (x.flip(0), m.flip(x, [-1]), x.flip(list(range(x.ndim)))), ONE),
    Row("roll", lambda m, x: (x.roll(3), m.roll(x, (1, -7), (0, -1))), MATRICES),
    Row("roll_flat", lambda m, x: x.roll(-2), ONE),
    Row("repeat", lambda m, x: (x.repeat(2, 1, 1, 3), x.repeat((1, 1, 0, 1, 2))), ONE),
    Row("tile", lambda m, x: (m.tile(x, (2,)), x.tile(2, 1, 2)), ONE),
    Row("repeat_interleave", lambda m, x: (x.repeat_interleave(2), m.repeat_interleave(x, 3, -1)), ONE),
    Row(
        "repeat_interleave_counts",
        lambda m, x, counts: (x.repeat_interleave(counts, 0), m.repeat_interleave(counts)),
        [[(4, 2), Fixed(counts)] for counts in ([0, 3, 0, 1], [2], [1, 2], [1, -1, 0, 0])],
    ),
]
