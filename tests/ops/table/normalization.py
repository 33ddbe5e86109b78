from tests.ops.table import FLOATS, Row

ROWS_OF = [(70, 137), (3, 15, 10), (0, 4), (20,)]
# Short planes, long ones, a task for each channel, no planes, a volume, and nothing.
BATCHES = [(4, 3, 2, 3), (3, 5, 19), (2, 17, 8, 9), (300, 21), (2, 3, 2, 3, 4), (0, 3, 2)]
WITH_CHANNELS = [[shape, shape[1:2], shape[1:2]] for shape in BATCHES]


def batch_norm(training):
    def call(m, x, weight, bias):
        mean, variance = bias.detach() / 2, weight.detach().abs() + 0.5
        return m.nn.functional.batch_norm(x, mean, variance, weight, bias, training, 0.3), mean, variance

    return call


ROWS = [
    Row(
        "layer_norm",
        lambda m, x, weight, bias: m.nn.functional.layer_norm(x, weight.shape, weight, bias),
        [
            *([shape, shape[-1:], shape[-1:]] for shape in ROWS_OF),
            [(2, 3, 7), (3, 7), (3, 7)],
            [(2, 3), (4,), (4,)],
        ],
        FLOATS,
    ),
    Row(
        "layer_norm_plain",
        lambda m, x: m.layer_norm(x, x.shape[-1:], eps=0.1),
        [[each] for each in ROWS_OF],
        FLOATS,
    ),
    Row(
        "batch_norm_training",
        batch_norm(True),
        [*WITH_CHANNELS, [(1, 3), (3,), (3,)], [(2, 3), (4,), (4,)]],
        FLOATS,
        nonfinite=False,
    ),
    Row("batch_norm_evaluation", batch_norm(False), WITH_CHANNELS, FLOATS, nonfinite=False),
    Row(
        "batch_norm_plain",
        lambda m, x: m.nn.functional.batch_norm(x, None, None, training=True),
        [[each] for each in (*BATCHES[:2], (0,))],
        FLOATS,
    ),
    Row(
        "normalize",
        lambda m, x: (m.nn.functional.normalize(x), m.nn.functional.normalize(x, 1, -1)),
        [[(3, 37)], [(2, 3, 4, 5)]],
        FLOATS,
    ),
]
