"""Densities, moments and divergences, with their gradients, against PyTorch's."""

import copy
import importlib
import pickle

import pytest
import torch

import gradwell as gw
from tests.distributions.cases import CASES, make
from tests.oracle import assert_matches, to_gradwell

COMMON = ["Normal", "Categorical", "Bernoulli"]
EVERY_CASE = [name if name in COMMON else pytest.param(name, marks=pytest.mark.sampled(6)) for name in CASES]


class ExactDigamma(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return torch.special.digamma(x)

    @staticmethod
    def backward(context, grad):
        return grad * torch.special.zeta(2, *context.saved_tensors)


@pytest.fixture(autouse=True)
def exact_oracle(monkeypatch):
    """PyTorch's slope of digamma has nine digits, and some of its constants have the default dtype."""
    monkeypatch.setattr(torch, "digamma", ExactDigamma.apply)
    monkeypatch.setattr(torch.Tensor, "digamma", lambda x: ExactDigamma.apply(x))
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def compare(ours, theirs, compute, differentiate=True):
    """Each side is a tuple that ends in its leaves. What PyTorch lacks isn't compared."""
    try:
        wanted = compute(*theirs[:-1])
    except NotImplementedError:
        return
    got = compute(*ours[:-1])
    assert_matches(got, wanted)
    if differentiate and wanted.requires_grad and wanted.isfinite().all():
        grads = [
            module.autograd.grad(result.sin().sum(), leaves, retain_graph=True, materialize_grads=True)
            for module, result, leaves in ((gw, got, ours[-1]), (torch, wanted, theirs[-1]))
        ]
        assert_matches(*grads)


@pytest.mark.parametrize("name", EVERY_CASE)
def test_formulas_match_pytorch(name):
    (ours, our_leaves), (theirs, their_leaves) = make(gw, name), make(torch, name)
    for trait in "batch_shape", "event_shape", "has_rsample", "has_enumerate_support":
        assert getattr(ours, trait) == getattr(theirs, trait)
    torch.manual_seed(0)
    value = theirs.sample((2,)).clone()
    sides = (ours, to_gradwell(value), our_leaves), (theirs, value, their_leaves)
    compare(*sides, lambda d, x: d.log_prob(x))
    compare(*sides, lambda d, x: d.expand((2, *d.batch_shape)).log_prob(x[0]))
    compare(*sides, lambda d, x: d.entropy())
    compare(*sides, lambda d, x: d.enumerate_support())
    for moment in "mean", "variance", "stddev", "mode":
        compare(*sides, lambda d, x, moment=moment: getattr(d, moment), differentiate=moment != "mode")
    if not ours.event_shape:
        compare(*sides, lambda d, x: d.cdf(x), differentiate=name not in ("Gamma", "Chi2"))
        if name != "tanh":  # PyTorch's quantile ignores that a transform falls
            compare(*sides, lambda d, x: d.icdf(x.double().sin() / 3 + 0.5))
    sample = ours.sample((2,))
    assert (sample.shape, sample.dtype.name, sample.requires_grad) == (
        value.shape,
        str(value.dtype)[6:],
        False,
    )


PAIRS = [
    *((name, name) for name in CASES if name not in ("StudentT", "Multinomial", "independent")),
    *((name, "Normal") for name in ("Beta", "Exponential", "Gamma", "Gumbel", "Laplace", "Uniform")),
    *(("Normal", "Laplace"), ("Gamma", "Exponential"), ("Beta", "Exponential"), ("Exponential", "Gamma")),
    ("Beta", "Uniform"),
]


@pytest.mark.sampled(6)
@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_divergences_match_pytorch(first, second):
    def side(module):
        (p, leaves), (q, more) = make(module, first), make(module, second, seed=1)
        return module.distributions.kl_divergence, p, q, leaves + more

    ours, theirs = side(gw), side(torch)
    try:
        theirs[0](*theirs[1:3])
    except NotImplementedError:
        with pytest.raises(NotImplementedError):
            ours[0](*ours[1:3])
    compare(ours, theirs, lambda divergence, p, q: divergence(p, q))


def test_a_masked_choice_has_a_finite_entropy_divergence_and_gradient():
    def results(module):
        logits = module.tensor([0.5, 1.0, 2.0], dtype=module.float64, requires_grad=True)
        d = module.distributions
        masked, whole = (
            d.Categorical(logits=logits + logits.new_tensor([0, 0, -gw.inf])),
            d.Categorical(logits=logits),
        )
        entropy = masked.entropy()
        divergences = d.kl_divergence(masked, whole), d.kl_divergence(whole, masked)
        return entropy, *divergences, *module.autograd.grad(entropy, logits)

    assert_matches(results(gw), results(torch))


def test_only_a_bijection_leaves_a_divergence_as_it_is():
    d = gw.distributions
    bases = d.Normal(gw.ones(2), 1.0), d.Normal(-gw.ones(2), 1.0)
    stretched = (
        d.TransformedDistribution(each, d.IndependentTransform(d.ExpTransform(), 1)) for each in bases
    )
    assert d.kl_divergence(*stretched).item() == 4
    with pytest.raises(NotImplementedError, match="bijective"):
        d.kl_divergence(*(d.TransformedDistribution(each, d.AbsTransform()) for each in bases))


@pytest.mark.sampled(3)
@pytest.mark.parametrize("registry", ["biject_to", "transform_to"])
@pytest.mark.parametrize(
    "constraint",
    [
        lambda c: c.real_vector,
        lambda c: c.positive,
        lambda c: c.greater_than_eq(2.0),
        lambda c: c.less_than(-1.0),
        lambda c: c.independent(c.half_open_interval(1.0, 3.0), 1),
        lambda c: c.simplex,
    ],
)
def test_a_constraint_gives_pytorchs_transform(registry, constraint):
    def results(module):
        transform = getattr(module.distributions, registry)(constraint(module.distributions.constraints))
        y = transform(x := module.linspace(-1, 2, 3, dtype=module.float64))
        return y, transform.inv(y), transform.bijective and transform.log_abs_det_jacobian(x, y)

    assert_matches(results(gw), results(torch))


def test_the_nearest_registered_rule_is_used():
    class Mine(gw.distributions.Normal):
        pass

    normal, mine = gw.distributions.Normal(0.0, 1.0), Mine(2.0, 1.0)
    gw.distributions.register_kl(Mine, gw.distributions.Normal)(lambda p, q: p.loc * 10)
    assert [gw.distributions.kl_divergence(*pair).item() for pair in ((mine, normal), (normal, mine))] == [
        20,
        2,
    ]


@pytest.mark.parametrize(
    "call",
    [
        lambda m, d: d.Normal(0.0, -1.0),
        lambda m, d: d.Normal(m.tensor(m.nan), 1.0),
        lambda m, d: d.Normal([0.0], 1.0),
        lambda m, d: d.Normal(0.0, 1.0).log_prob(0.0),
        lambda m, d: d.Normal(m.zeros(2), 1.0).log_prob(m.zeros(3)),
        lambda m, d: d.Uniform(1.0, 0.0),
        lambda m, d: d.Bernoulli(0.5, 0.0),
        lambda m, d: d.Bernoulli(0.5).log_prob(m.tensor(0.5)),
        lambda m, d: d.Geometric(0.0),
        lambda m, d: d.Categorical(m.tensor([2.0, -1.0])),
        lambda m, d: d.Categorical(m.ones(2)).log_prob(m.tensor(2)),
        lambda m, d: d.MultivariateNormal(m.zeros(2), -m.eye(2)),
        lambda m, d: d.Independent(d.Normal(0.0, 1.0), 1),
    ],
)
def test_bad_parameters_and_values_raise_as_in_pytorch(call):
    for module in torch, gw:
        with pytest.raises(ValueError):
            call(module, module.distributions)


def test_a_captured_function_samples_and_still_validates():
    @gw.function
    def act(logits, scale):
        choice, normal = gw.distributions.Categorical(logits=logits), gw.distributions.Normal(logits, scale)
        return choice.log_prob(choice.sample()) + normal.log_prob(normal.rsample()).sum()

    def seeded(function):
        gw.manual_seed(0)
        return [function(gw.arange(3.0), gw.ones(3)) for _ in range(2)]

    gw.testing.assert_close(seeded(act), seeded(act.__wrapped__))
    with pytest.raises(ValueError, match="scale of Normal"):
        act(gw.arange(3.0), -gw.ones(3))
    assert act.capture_count == 1


def test_a_distribution_survives_copying_and_has_pytorchs_import_path():
    normal = importlib.import_module("gradwell.distributions.log_normal").LogNormal(1.0, 2.0)
    for twin in copy.deepcopy(normal), pickle.loads(pickle.dumps(normal)):
        assert repr(twin) == repr(torch.distributions.LogNormal(1.0, 2.0))
