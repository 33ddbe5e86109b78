"""einsum and the products and arrangements beside it, where PyTorch's own samples are thin."""

import random

import pytest
import torch

import gradwell as gw
from gradwell.core.dispatch import intercepting
from tests.graph.compare import check
from tests.oracle import assert_matches, to_gradwell


def random_equation(rng):
    sizes = {letter: rng.choice([1, 2, 2, 3, 3, 4]) for letter in "abcdZ"}
    parts, shapes = [], []
    for _ in range(rng.randint(1, 4)):
        letters = rng.choices(list(sizes), k=rng.randint(0, 3))
        stretched = rng.choice([*sizes, *"-----"])
        shape = [1 if each == stretched else sizes[each] for each in letters]
        if rng.random() < 0.3:
            at = rng.randint(0, len(letters))
            letters[at:at], shape[at:at] = ["..."], rng.choice([[], [3], [2, 1], [2, 3]])
        parts.append("".join(letters))
        shapes.append(shape)
    used = sorted(set("".join(parts)) - {"."})
    output = "".join(rng.sample([*used, "..."], rng.randint(0, len(used) + 1)))
    return ",".join(parts) + rng.choice(["", " -> " + output, "->" + output]), shapes


def test_random_equations_agree_with_pytorch(sweep):
    rng = random.Random(0)
    torch.manual_seed(0)
    for _ in range(1000 if sweep else 12):
        equation, shapes = random_equation(rng)
        theirs = [torch.randn(shape, requires_grad=True) for shape in shapes]
        ours = list(map(to_gradwell, theirs))
        actual, expected = gw.einsum(equation, *ours), torch.einsum(equation, *theirs)
        assert_matches(actual, expected)
        assert_matches(gw.autograd.grad(actual.sum(), ours), torch.autograd.grad(expected.sum(), theirs))


def test_lists_of_integers_stand_for_an_equation():
    a, b = gw.randn(2, 3, 4), gw.randn(4, 5)
    assert gw.einsum(a, [..., 30], b, [30, 1]).equal(a @ b)
    assert gw.einsum(b, [0, 1], [1, 0]).equal(b.T)


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij", "names 1 operands"),
        ("ijk,jk", "doesn't fit the 2 dimensions"),
        ("i1,jk", "subscript '1'"),
        ("...i...,jk", "one '...'"),
        ("ij,jk->ii", "twice: 'i'"),
        ("ij,jk->x", "no operand has: 'x'"),
        ("ij,ik", "'i' has size 3 in operand 1, and 2"),
        ("ii,jk", "two sizes"),
    ],
)
def test_a_bad_equation_is_explained(equation, message):
    with pytest.raises(RuntimeError, match=message):
        gw.einsum(equation, gw.ones(2, 3), gw.ones(3, 4))


def test_a_chain_is_multiplied_from_its_narrow_end():
    square, vector, made = gw.empty(50, 50, device="meta"), gw.empty(50, device="meta"), []

    def note(call):
        result = call.run()
        if call.primitive.name in ("matmul", "mul"):
            made.append(result.numel())
        return result

    with intercepting(note):
        gw.einsum("ij,jk,kl,l->i", square, square, square, vector)
    assert made == [50, 50, 50]


def test_einsum_is_captured_once_for_every_batch_size():
    calls = [(gw.randn(size, 3, 4, requires_grad=True), gw.randn(4, 4)) for size in (2, 5)]
    signature = [gw.TensorSpec(("batch", 3, 4)), gw.TensorSpec((4, 4))]
    check(lambda x, w: gw.einsum("bik,kl,bjl->bij", x, w, x), *calls, input_signature=signature)


def test_the_distance_of_a_row_from_itself_has_a_finite_gradient():
    x = gw.arange(60.0).reshape(30, 2).requires_grad_()
    gw.cdist(x, x).sum().backward()
    assert x.grad[:, 0].tolist() == pytest.approx([2**0.5 * (2 * row - 29) for row in range(30)], rel=1e-3)


@pytest.mark.parametrize(
    "call",
    [
        lambda m, x: x.clone().addmm_(x, x[:2], beta=2),
        lambda m, x: x.clone().addr_(x[:, 0], x[0], alpha=3),
        lambda m, x: x.clone().renorm_(2, 0, 1.0),
        lambda m, x: x.clone().fill_diagonal_(9, wrap=True),
        lambda m, x: x.clone().resize_(4, 5).flatten()[:14],
        lambda m, x: x.clone()[1:].resize_(3),
        lambda m, x: x.new_empty(0).set_(x.untyped_storage(), 1, (2, 2), (4, 2)),
        lambda m, x: x.clone().as_strided_((2, 2), (1, 3)),
        lambda m, x: m.vander(x[0], 4),
        lambda m, x: m.chain_matmul(x, x.T, x),
        lambda m, x: m.tensordot(x, x, ([0], [0]), out=x.new_empty(0)),
        lambda m, x: m.asarray(bytearray(b"\1\0\2\0"), dtype=m.int16),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_forms_that_have_no_samples_agree_with_pytorch(call):
    x = torch.linspace(-2, 3, 14).reshape(7, 2)
    assert_matches(call(gw, to_gradwell(x)), call(torch, x))


def test_as_strided_scatter_has_the_gradient_of_finite_differences():
    x, src = (gw.randn(size, size, dtype=gw.float64, requires_grad=True) for size in (3, 2))
    assert gw.autograd.gradcheck(lambda x, src: x.as_strided_scatter(src, (2, 2), (1, 2)), (x, src))
