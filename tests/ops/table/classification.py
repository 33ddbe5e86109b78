import numpy as np

from tests.ops.table import FLOATS, Fixed, Row


def classes(count, *shape):
    return Fixed(np.random.default_rng(0).integers(0, count, shape))


BATCHES = [
    [(45, 10), classes(10, 45)],
    [(5, 137), classes(137, 5)],
    [(2, 3, 4, 5), classes(3, 2, 4, 5)],
    [(7,), classes(7)],
    [(0, 3), classes(3, 0)],
    [(2, 3), Fixed(np.array([2, -100]))],
    [(2, 3), Fixed(np.array([0, 3]))],
    [(2, 3), Fixed(np.array([-1, 0]))],
    [(2, 3), classes(3, 4)],
    [(2, 3), classes(3, 2, 2)],
]
PROBABILITIES = [[(45, 10), (45, 10)], [(2, 3, 4), (2, 3, 4)], [(7,), (7,)]]


def loss(name, function, samples=BATCHES, weighted=False, **options):
    def call(m, x, target):
        weight = m.linspace(0.5, 2, x.shape[x.ndim > 1], dtype=x.dtype, device=x.device) if weighted else None
        if function == "nll_loss" and x.ndim > 2 and m.__name__ == "torch":
            x = x.contiguous()  # its backward pass refuses any other layout
        return getattr(m.nn.functional, function)(x, target, weight, **options)

    return Row(name, call, samples, FLOATS, strides=False)


ROWS = [
    loss("nll_loss", "nll_loss"),
    loss("nll_loss_each", "nll_loss", weighted=True, reduction="none", ignore_index=1),
    loss("cross_entropy", "cross_entropy"),
    loss("cross_entropy_weighted", "cross_entropy", BATCHES[:3], weighted=True, ignore_index=1),
    loss("cross_entropy_each", "cross_entropy", BATCHES[:5], reduction="none"),
    loss("cross_entropy_sum", "cross_entropy", BATCHES[:5], reduction="sum"),
    loss("cross_entropy_smoothed", "cross_entropy", BATCHES[:7], weighted=True, label_smoothing=0.1),
    loss(
        "cross_entropy_of_probabilities", "cross_entropy", PROBABILITIES, weighted=True, label_smoothing=0.2
    ),
]
