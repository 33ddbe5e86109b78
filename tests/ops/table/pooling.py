from tests.ops.table import ALL, FLOATS, Row

# Whole and ragged vectors of channels, no batch, an empty batch, and two that are refused.
IMAGES = [[(2, 37, 9, 11)], [(3, 18, 17)], [(0, 2, 8, 8)], [(2, 2, 0, 8)], [(8, 8)]]
SIGNALS = [[(2, 19, 30)], [(3, 11)], [(0, 2, 9)], [(9,)]]


def pooling(name, case, *arguments, dtypes=FLOATS, **named):
    def call(m, x):
        return getattr(m.nn.functional, name)(x, *arguments, **named)

    is_image = name.endswith("2d")
    return Row(f"{name}_{case}", call, IMAGES if is_image else SIGNALS, dtypes, strides=is_image)


ROWS = [
    pooling("max_pool2d", "halving", 2, dtypes=ALL[1:]),
    pooling("max_pool2d", "overlapping", 3, 2, 1, return_indices=True, dtypes=ALL[1:]),
    pooling("max_pool2d", "dilated", (3, 2), (2, 3), (1, 0), (2, 3), ceil_mode=True, return_indices=True),
    pooling("max_pool1d", "dilated", 3, 2, 1, 2, ceil_mode=True, return_indices=True),
    pooling("avg_pool2d", "halving", 2, dtypes=("int64", *FLOATS)),
    pooling("avg_pool2d", "counting_padding", (3, 4), (2, 3), (1, 2), ceil_mode=True),
    pooling("avg_pool2d", "ignoring_padding", 3, 2, 1, ceil_mode=True, count_include_pad=False),
    pooling("avg_pool2d", "with_divisor", 2, 3, divisor_override=-3, dtypes=("int64", *FLOATS)),
    pooling("avg_pool1d", "overlapping", 4, 3, 1, ceil_mode=True),
    pooling("adaptive_avg_pool2d", "global", (1, 1)),
    pooling("adaptive_avg_pool2d", "uneven", (4, 13)),
    pooling("adaptive_avg_pool1d", "uneven", 4),
    pooling("adaptive_max_pool2d", "uneven", (None, 3), return_indices=True),
    pooling("adaptive_max_pool1d", "uneven", 13, return_indices=True),
]
