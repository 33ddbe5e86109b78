import contextlib

import numpy as np
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.ops.table import FLOATS, Fixed, Row


def shapes(batch, queries, keys, depth, breadth):
    return [(*batch, queries, depth), (*batch, keys, depth), (*batch, keys, breadth)]


def attention(name, samples, **named):
    def call(m, *operands):
        # PyTorch's fused kernel has no second derivative.
        with sdpa_kernel(SDPBackend.MATH) if m.__name__ == "torch" else contextlib.nullcontext():
            return m.nn.functional.scaled_dot_product_attention(*operands, **named)

    # Which results an infinite operand turns into NaN depends on the order of the sums.
    return Row(f"attention_{name}", call, samples, FLOATS, low=-2.0, high=2.0, nonfinite=False, strides=False)


# Several blocks of queries and keys with ragged edges; few heads, which the gradient splits; one query.
PLAIN = [shapes((2, 3), 70, 133, 19, 9), shapes((), 270, 150, 8, 70), shapes((3,), 1, 140, 37, 41)]
EMPTY = [shapes((0, 2), 3, 4, 5, 6), shapes((2,), 0, 4, 5, 6), shapes((2,), 5, 0, 5, 6)]
BROADCAST = [(2, 1, 5, 4), (3, 6, 4), (6, 7)]
REFUSED = [[(5, 4), (6, 3), (6, 7)], [(2, 5, 4), (3, 6, 4), (3, 6, 4)], [(4,), (6, 4), (6, 4)]]
SPARSE = np.random.default_rng(0).random((2, 1, 70, 133)) < 0.02  # some queries see no key at all
GROUPED = [(2, 6, 9, 8), (2, 2, 11, 8), (2, 2, 11, 5)]

ROWS = [
    attention("plain", [*PLAIN, *EMPTY, BROADCAST, *REFUSED]),
    attention("causal", [*PLAIN, shapes((2,), 3, 5, 4, 4)], is_causal=True, scale=-0.3),
    attention("bool_mask", [[*PLAIN[0], Fixed(SPARSE)], [*PLAIN[2], Fixed(np.arange(140) % 3 == 0)]]),
    attention("fixed_mask", [[*PLAIN[0], Fixed(np.where(SPARSE[0, 0], np.float32(0.5), -np.inf))]]),
    attention("learned_mask", [[*PLAIN[0], (3, 70, 1)], [*PLAIN[2], (1, 140)], [*PLAIN[2], (2, 140)]]),
    attention(
        "grouped",
        [GROUPED, [*GROUPED, (6, 9, 11)], [*GROUPED[:2], (2, 3, 11, 5)], [*GROUPED[:2], (2, 4, 11, 5)]],
        enable_gqa=True,
    ),
]
