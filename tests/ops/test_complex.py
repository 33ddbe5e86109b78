"""Complex tensors against PyTorch, in values and in gradients."""

import pytest
import torch

import gradwell as gw
from tests.oracle import assert_matches, to_gradwell

FUNCTIONS = [
    "abs", "angle", "sgn", "conj", "neg", "square", "reciprocal", "sqrt", "rsqrt", "exp", "exp2", "expm1",
    "log", "log2", "log10", "log1p", "sigmoid", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos",
    "atan", "asinh", "acosh", "atanh",
]  # fmt: skip


def assign(m, z, w):
    z = z.clone()
    z[m.tensor([2, 0])] = w[:2]
    z[1, 1] = 2j
    z.imag[3] = 5
    return z.mul_(w).add_(w, alpha=0.5)


def rotate(m, z, w):
    turns = m.polar(m.ones(4, 2), m.outer(m.arange(4.0), m.tensor([1.0, 0.1])))
    return m.view_as_real(m.view_as_complex(z.real.float().reshape(4, -1, 2) * 2) * turns).flatten(1)


PROGRAMS = {
    "arithmetic": lambda m, z, w: (z * w - 2j) / w[0] + z.real * 3,
    "power": lambda m, z, w: z**w + z**2 + z**-1,
    "matmul": lambda m, z, w: z @ w.mH,
    "sums": lambda m, z, w: z.sum(0) + w.mean() + z.cumsum(1),
    "join": lambda m, z, w: m.cat([z.flip(0), w[m.tensor([1, 1])], w.imag]),
    "where": lambda m, z, w: m.where((z == w[0]) | (z.real > 0), z, 1j),
    "polar": lambda m, z, w: m.polar(z.abs(), w.real) + m.complex(z.imag, w.real[0]),
    "spread": lambda m, z, w: z.var(0) + w.std() + z.norm() + m.lerp(z, w, 0.25),
    "assign": assign,
    "rotary": rotate,
}


def check(function, dtype, captures):
    torch.manual_seed(0)
    theirs = [torch.randn(4, 4, dtype=dtype, requires_grad=True) for _ in range(2)]
    seed = torch.randn_like(function(torch, *theirs).resolve_conj())

    def step(m, z, w, seed):
        y = function(m, z, w)
        return y.detach(), m.autograd.grad(y, (z, w), seed, materialize_grads=True)

    expected, ours = step(torch, *theirs, seed), [*map(to_gradwell, (*theirs, seed))]
    assert_matches(step(gw, *ours), expected)
    if captures:
        assert_matches(gw.function(lambda *tensors: step(gw, *tensors))(*ours), expected)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_one_number(name, sweep):
    for dtype in (torch.complex64, torch.complex128)[: 1 + sweep]:
        check(lambda m, z, w: getattr(z * 2, name)(), dtype, captures=False)


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_eagerly_and_captured(name):
    check(PROGRAMS[name], torch.complex64, captures=name in ("rotary", "assign", "matmul"))


@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_optimizers_follow_pytorch(name):
    def trained(m):
        z = m.nn.Parameter(m.tensor([1 + 2j, -0.5j]))
        optimizer = getattr(m.optim, name)([z], lr=0.1, weight_decay=0.01)
        for _ in range(3):
            optimizer.zero_grad()
            (z * z - 1j).abs().sum().backward()
            optimizer.step()
        return z

    assert_matches(trained(gw), trained(torch))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.bfloat16])
def test_a_captured_loop_carries_them_and_an_eager_caller_differentiates_it(dtype):
    def power(z, count):
        total = z
        for _ in range(count):
            total = total * z
        return total.abs().sum()

    theirs = torch.tensor([0.5 + 1j, -2j] if dtype.is_complex else [0.5, -2], dtype=dtype, requires_grad=True)
    ours = to_gradwell(theirs)
    gw.function(power)(ours, gw.tensor(2)).backward()
    power(theirs, 2).backward()
    assert_matches(ours.grad, theirs.grad)


def test_gradcheck_sees_a_missing_conjugate():
    class Square(gw.autograd.Function):
        @staticmethod
        def forward(context, z):
            context.save_for_backward(z)
            return z * z

        @staticmethod
        def backward(context, grad):
            return grad * 2 * context.saved_tensors[0]

    z = gw.tensor([1 + 2j, -0.5j], dtype=gw.complex128, requires_grad=True)
    assert gw.autograd.gradcheck(lambda z: z * z, z) and gw.autograd.gradgradcheck(lambda z: z * z, z)
    assert not gw.autograd.gradcheck(Square.apply, z, raise_exception=False)


def test_the_sign_of_zero_chooses_the_side_of_a_branch_cut():
    z = torch.complex(torch.tensor([-4.0, -4.0, 0.0]), torch.tensor([0.0, -0.0, 0.0]))
    assert_matches(to_gradwell(z).sqrt(), z.sqrt())


def test_normal_draws_have_unit_variance():
    gw.manual_seed(0)
    assert gw.randn(4096, dtype=gw.complex64).abs().square().mean().item() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    "call", [lambda z: z.max(), lambda z: z < z, lambda z: z.sort(), lambda z: z.float(), lambda z: z.floor()]
)
def test_what_has_no_complex_meaning_is_refused(call):
    with pytest.raises(NotImplementedError, match="complex"):
        call(gw.tensor([1j, 2.0]))


def test_a_complex_result_needs_a_complex_target_and_a_given_gradient():
    with pytest.raises(RuntimeError, match="can't be cast"):
        gw.ones(2).mul_(1j)
    with pytest.raises(RuntimeError, match="real outputs"):
        gw.tensor(1j, requires_grad=True).sum().backward()
