"""Random draws from NumPy, for either framework. Layers draw their initial weights through these too."""

import zlib
from collections import Counter

import numpy as np


def supply_draws(m, patch):
    """Each kind and shape of draw has its own stream, so the order among different ones doesn't matter."""
    counts = Counter()

    def stream(kind, shape):
        counts[kind, shape] += 1
        return np.random.default_rng([zlib.crc32(kind.encode()), counts[kind, shape], *shape])

    def sizes(shape):
        return tuple(shape[0]) if len(shape) == 1 and not isinstance(shape[0], int) else tuple(shape)

    def floats(kind, shape, dtype=None, **options):
        values = getattr(stream(kind, sizes(shape)), kind)(size=sizes(shape))
        return m.tensor(values, dtype=dtype or m.float32, **options)

    def rand(*shape, **options):
        return floats("uniform", shape, **options)

    def randn(*shape, **options):
        return floats("normal", shape, **options)

    def randint(*arguments, **options):
        *bounds, shape = arguments
        return m.tensor(stream("integers", tuple(shape)).integers(*bounds, size=tuple(shape)), **options)

    def randperm(n, **options):
        return m.tensor(stream("permutation", (n,)).permutation(n), **options)

    def uniform_(x, low=0, high=1, generator=None):
        return x.copy_(low + (high - low) * rand(x.shape))

    def normal_(x, mean=0, std=1, generator=None):
        return x.copy_(mean + std * randn(x.shape))

    def dropout(x, p=0.5, training=True, inplace=False):
        return x * (rand(x.shape) >= p) / (1 - p) if training and p else x

    def pick(distribution):
        return (distribution.probs.cumsum(-1)[..., :-1] < rand(*distribution.batch_shape, 1)).sum(-1)

    for function in rand, randn, randint, randperm:
        patch.setattr(m, function.__name__, function)
    patch.setattr(m, "rand_like", lambda x: rand(x.shape, dtype=x.dtype))
    patch.setattr(m, "randn_like", lambda x: randn(x.shape, dtype=x.dtype))
    patch.setattr(m.Tensor, "uniform_", uniform_, raising=False)
    patch.setattr(m.Tensor, "normal_", normal_, raising=False)
    patch.setattr(m.nn.functional, "dropout", dropout)
    patch.setattr(m.nn.Dropout, "forward", lambda layer, x: dropout(x, layer.p, layer.training))
    patch.setattr(m.utils.data.RandomSampler, "__iter__", lambda own: iter(randperm(len(own)).tolist()))
    patch.setattr(m.distributions.Categorical, "sample", pick)
    patch.setattr(m.distributions.Normal, "rsample", lambda own: own.loc + own.scale * randn(own.loc.shape))
