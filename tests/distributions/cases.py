"""Distributions that are made alike in Gradwell and in PyTorch."""

import numpy as np


class Maker:
    """Seeded float64 parameters, each a leaf in `leaves`."""

    def __init__(self, module, seed=0):
        self.module, self.generator, self.leaves = module, np.random.default_rng(seed), []

    def between(self, low, high, shape=(2, 3)):
        self.leaves.append(self.module.tensor(self.generator.uniform(low, high, shape), requires_grad=True))
        return self.leaves[-1]

    def real(self, shape=(3,)):
        return self.between(-1, 1, shape)

    def positive(self, shape=(2, 3)):
        return self.between(0.5, 4, shape)

    def chance(self):
        return self.between(0.2, 0.8)

    def lower(self, shape=(3, 3)):
        return self.between(0.5, 1.5, shape).tril()

    def definite(self, shape=(3, 3)):
        lower = self.lower(shape)
        return lower @ lower.mT


def transformed(d, p, *transforms):
    return d.TransformedDistribution(d.Normal(p.real(), p.chance()), list(transforms))


CASES = {
    "Normal": lambda d, p: d.Normal(p.real(), p.positive()),
    "Laplace": lambda d, p: d.Laplace(p.real(), p.positive()),
    "Cauchy": lambda d, p: d.Cauchy(p.real(), p.positive()),
    "Gumbel": lambda d, p: d.Gumbel(p.real(), p.positive()),
    "StudentT": lambda d, p: d.StudentT(p.between(0.5, 9), p.real(), 2.0),
    "Uniform": lambda d, p: d.Uniform(p.real(), 1 + p.positive()),
    "LogNormal": lambda d, p: d.LogNormal(p.real(), p.chance()),
    "HalfNormal": lambda d, p: d.HalfNormal(p.positive()),
    "Exponential": lambda d, p: d.Exponential(p.positive()),
    "Gamma": lambda d, p: d.Gamma(p.positive(), p.positive((3,))),
    "Chi2": lambda d, p: d.Chi2(p.positive()),
    "Beta": lambda d, p: d.Beta(p.positive(), p.positive((3,))),
    "Dirichlet": lambda d, p: d.Dirichlet(p.positive()),
    "Bernoulli": lambda d, p: d.Bernoulli(p.chance()),
    "Bernoulli-logits": lambda d, p: d.Bernoulli(logits=p.real()),
    "Geometric": lambda d, p: d.Geometric(p.chance()),
    "Binomial": lambda d, p: d.Binomial(7, logits=p.real()),
    "Poisson": lambda d, p: d.Poisson(p.positive()),
    "Categorical": lambda d, p: d.Categorical(p.positive()),
    "Categorical-logits": lambda d, p: d.Categorical(logits=p.real()),
    "OneHotCategorical": lambda d, p: d.OneHotCategorical(p.positive()),
    "Multinomial": lambda d, p: d.Multinomial(5, p.positive()),
    "RelaxedBernoulli": lambda d, p: d.RelaxedBernoulli(p.positive(()), p.chance()),
    "RelaxedOneHotCategorical": lambda d, p: d.RelaxedOneHotCategorical(p.positive(()), p.chance()),
    "MultivariateNormal": lambda d, p: d.MultivariateNormal(p.real((2, 3)), p.definite()),
    "MultivariateNormal-precision": lambda d, p: d.MultivariateNormal(p.real(), None, p.definite((2, 3, 3))),
    "MultivariateNormal-tril": lambda d, p: d.MultivariateNormal(p.real(), scale_tril=p.lower()),
    "Independent": lambda d, p: d.Independent(d.Normal(p.real(), p.positive()), 1),
    "Mixture": lambda d, p: d.MixtureSameFamily(d.Categorical(p.positive()), d.Normal(p.real(), p.chance())),
    "Mixture-vectors": lambda d, p: d.MixtureSameFamily(
        d.Categorical(p.positive((2,))), d.Independent(d.Normal(p.real(), p.chance()), 1)
    ),
    "tanh": lambda d, p: transformed(d, p, d.TanhTransform(), d.AffineTransform(1.0, -2.0)),
    "sigmoid": lambda d, p: transformed(d, p, d.SigmoidTransform(), d.ExpTransform().inv),
    "power": lambda d, p: transformed(d, p, d.SoftplusTransform(), d.PowerTransform(p.positive(()))),
    "affine": lambda d, p: transformed(d, p, d.AffineTransform(p.real((4, 1, 1)), p.positive(), 1)),
    "sticks": lambda d, p: transformed(
        d, p, d.ComposeTransform([d.TanhTransform(), d.StickBreakingTransform()])
    ),
    "independent": lambda d, p: transformed(d, p, d.IndependentTransform(d.ExpTransform(cache_size=1), 2)),
}


def make(module, name, seed=0):
    maker = Maker(module, seed)
    return CASES[name](module.distributions, maker), maker.leaves
