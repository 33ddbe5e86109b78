from tests.ops.table import ONE, Row

BLOCK = [[(2, 3, 4, 5)], [(2, 3, 0, 5)]]

ROWS = [
    Row("view", lambda m, x: x.view(6, -1, 5), BLOCK),
    Row("reshape", lambda m, x: x.reshape(-1), ONE),
    Row("flatten", lambda m, x: m.flatten(x, 1, 2), BLOCK),
    Row("permute", lambda m, x: x.permute(2, 0, -1, 1), BLOCK),
    Row("transpose", lambda m, x: m.transpose(x, 0, -1), ONE),
    Row("t", lambda m, x: x.t(), ONE),
    Row("mT", lambda m, x: x.mT, BLOCK),
    Row("expand", lambda m, x: x.expand(2, -1, 7), [[(3, 1)], [(0, 7)], [(3, 2)]]),
    Row("unsqueeze", lambda m, x: x.unsqueeze(-1), ONE),
    Row(
        "squeeze", lambda m, x: (x.squeeze(), x.squeeze(0), x.squeeze((0, -1))), [[(1, 3, 1, 2, 1)], [(2, 0)]]
    ),
    Row("select", lambda m, x: x.select(-1, -2), ONE),
    Row("narrow", lambda m, x: x.narrow(-1, 1, 2), ONE),
    Row("unbind", lambda m, x: x.unbind(1), BLOCK),
    Row("unsqueeze_", lambda m, x: x.clone().unsqueeze_(0).mul_(x), ONE),
]
