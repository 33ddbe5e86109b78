"""Probability distributions, as in `torch.distributions`. Start with `Distribution`."""

from gradwell.core.namespaces import attribute_finder, name_modules_after_classes
from gradwell.distributions import constraints, transforms, utils
from gradwell.distributions.categorical import (
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from gradwell.distributions.compound import Independent, MixtureSameFamily
from gradwell.distributions.constraint_registry import biject_to, transform_to
from gradwell.distributions.counts import Bernoulli, Binomial, Geometric, Poisson
from gradwell.distributions.distribution import Distribution
from gradwell.distributions.gamma import Beta, Chi2, Dirichlet, Exponential, Gamma
from gradwell.distributions.kl import kl_divergence, register_kl
from gradwell.distributions.multivariate_normal import MultivariateNormal
from gradwell.distributions.real_line import Cauchy, Gumbel, Laplace, Normal, StudentT, Uniform
from gradwell.distributions.relaxed import RelaxedBernoulli, RelaxedOneHotCategorical
from gradwell.distributions.transformed_distribution import HalfNormal, LogNormal, TransformedDistribution
from gradwell.distributions.transforms import *  # noqa: F403

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "Dirichlet", "Distribution",
    "Exponential", "Gamma", "Geometric", "Gumbel", "HalfNormal", "Independent", "Laplace", "LogNormal",
    "MixtureSameFamily", "Multinomial", "MultivariateNormal", "Normal", "OneHotCategorical",
    "OneHotCategoricalStraightThrough", "Poisson", "RelaxedBernoulli", "RelaxedOneHotCategorical", "StudentT",
    "TransformedDistribution", "Uniform", "biject_to", "constraints", "kl_divergence", "register_kl",
    "transform_to", "transforms", "utils",
]  # fmt: skip
__all__ += transforms.__all__

__getattr__ = attribute_finder(__name__)

name_modules_after_classes(
    __name__,
    bernoulli=Bernoulli, beta=Beta, binomial=Binomial, cauchy=Cauchy, chi2=Chi2, dirichlet=Dirichlet,
    exponential=Exponential, geometric=Geometric, gumbel=Gumbel, half_normal=HalfNormal,
    independent=Independent, laplace=Laplace, log_normal=LogNormal, mixture_same_family=MixtureSameFamily,
    multinomial=Multinomial, normal=Normal, one_hot_categorical=OneHotCategorical, poisson=Poisson,
    relaxed_bernoulli=RelaxedBernoulli, relaxed_categorical=RelaxedOneHotCategorical, studentT=StudentT,
    uniform=Uniform,
)  # fmt: skip
