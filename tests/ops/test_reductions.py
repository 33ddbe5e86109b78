"""Reductions, softmax and the normalisations beyond the table: long inputs, threads and errors."""

import numpy as np
import pytest
import torch

import gradwell as gw
from gradwell.core.dispatch import intercepting
from gradwell.ops import classification, normalization
from tests.oracle import assert_matches


def uniform(*shape, dtype="float32"):
    return np.random.default_rng(0).random(shape, dtype)


def test_the_mean_of_50_million_values_is_right_to_four_digits():
    values = uniform(50_000_000)
    x, expected = gw.from_numpy(values), values.mean(dtype="float64")
    assert x.mean().item() == pytest.approx(expected, rel=1e-5)
    assert x.view(-1, 1).expand(-1, 2).mean(0).tolist() == pytest.approx([expected] * 2, rel=1e-5)
    for columns in (2, 16):
        expected = values.reshape(-1, columns).mean(0, dtype="float64")
        assert x.view(-1, columns).mean(0).tolist() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("dim", [None, 0, 1, 2, (0, 2), (0, 1)])
def test_reductions_in_several_parts_match_pytorch(dim):
    values = uniform(150, 3, 1100)[:, :, :1090]
    for name in ("sum", "amax", "var", *(() if isinstance(dim, tuple) else ("argmax",))):
        ours, theirs = (getattr(m.from_numpy(values), name)(dim=dim) for m in (gw, torch))
        assert_matches(ours, theirs)


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("winner", [7.0, np.nan])
def test_argmax_gives_the_first_winner_across_parts(dim, winner):
    values = uniform(40_000, 5)
    values[[39_000, 20_003, 20_010]] = winner
    x = gw.from_numpy(values if dim == 0 else values.T.copy())
    assert x.argmax(dim).tolist() == [20_003] * 5
    assert gw.full_like(x, -np.inf).argmax(dim).tolist() == [0] * 5


def test_a_large_offset_costs_a_variance_no_accuracy():
    values = uniform(64, 16, 8, 8) + np.float32(10_000)
    x, expected = gw.from_numpy(values), values.var((0, 2, 3), dtype="float64", ddof=1)
    assert x.var((0, 2, 3)).tolist() == pytest.approx(expected, rel=1e-6)
    for each in (x, x.contiguous(gw.channels_last)):
        mean, variance = gw.zeros(16), gw.ones(16)
        normalization.batch_norm(each, mean, variance, training=True, momentum=1.0)
        assert variance.tolist() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("values", [[], [2.0]])
def test_a_variance_of_too_few_elements_warns_and_is_nan(values):
    with pytest.warns(UserWarning, match="degrees of freedom"):
        assert gw.tensor(values).var().isnan()


@pytest.mark.parametrize(("values", "expected"), [([0, 2, 3], [6, 0, 0]), ([0, 0, 3], [0, 0, 0])])
def test_the_gradient_of_a_product_with_zeros(values, expected):
    x = gw.tensor(values, dtype=gw.float32, requires_grad=True)
    x.prod().backward()
    assert x.grad.tolist() == expected


def test_softmax_of_a_long_row_matches_float64():
    values = uniform(2, 50_000) * 20
    expected = torch.from_numpy(values).double().softmax(1).numpy()
    np.testing.assert_allclose(gw.from_numpy(values).softmax(1).numpy(), expected, rtol=1e-5)


def fused_results():
    """Results and gradients of everything that is cut into tasks."""
    x = gw.from_numpy(uniform(40, 16, 8, 32)).requires_grad_()
    weight, target = gw.from_numpy(uniform(32)).requires_grad_(), gw.arange(640) * 7 % 256
    results = [
        x.sum(),
        x.view(-1, 32).mean(0),
        x.softmax(1),
        x.log_softmax(-1),
        classification.cross_entropy(x.view(640, 256), target),
        normalization.layer_norm(x, (32,), weight, weight),
        normalization.batch_norm(x, None, None, weight[:16], training=True),
        normalization.batch_norm(x.contiguous(gw.channels_last), None, None, weight[:16], training=True),
    ]
    seeds = [
        gw.from_numpy(np.asarray(uniform(*each.shape)) ** 2 - np.float32(0.3)) if each.ndim else None
        for each in results
    ]
    return [*results, *gw.autograd.grad(results, [x, weight], seeds)]


def test_results_have_the_same_bits_for_any_number_of_threads():
    before, found = gw.get_num_threads(), []
    try:
        for count in (1, 3):
            gw.set_num_threads(count)
            found.append([each.detach().numpy().tobytes() for each in fused_results()])
    finally:
        gw.set_num_threads(before)
    assert found[0] == found[1]


def test_fused_kernels_match_their_definitions():
    compared = set()

    def compare(call):
        results, primitive = call.run(), call.primitive
        if primitive.definition is not None and not call.into:
            operands = [
                x.detach().double() if gw.is_tensor(x) and x.is_floating_point() else x for x in call.operands
            ]
            expected = primitive.definition(*operands, **primitive.keywords(call.parameters))
            for got, wanted in zip(*(x if isinstance(x, tuple) else (x,) for x in (results, expected))):
                if wanted is not None:
                    assert_matches(got, torch.from_numpy(wanted.detach().float().numpy()))
            compared.add(primitive.name)
        return results

    with intercepting(compare):
        fused_results()
    names = {"softmax", "log_softmax", "layer_norm", "batch_norm"}
    assert compared >= {
        *names,
        *(f"{name}_backward" for name in names),
        "cross_entropy",
        "class_loss_backward",
    }


@pytest.mark.parametrize("loss", [classification.cross_entropy, classification.nll_loss])
@pytest.mark.parametrize("target", [3, -1, 2**40])
def test_a_target_out_of_range_is_named(loss, target):
    with pytest.raises(IndexError, match=f"Target {target} is out of bounds"):
        loss(gw.zeros(2, 3), gw.tensor([0, target]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: normalization.layer_norm(x, (20,)),
        lambda x: normalization.batch_norm(x, None, None, training=True),
        lambda x: classification.cross_entropy(x, gw.zeros(30, dtype=gw.int64)),
    ],
)
def test_replacing_a_saved_input_leaves_its_gradient_alone(function):
    gradients = []
    for replaces in (False, True):
        leaf = gw.from_numpy(uniform(30, 20)).requires_grad_()
        x = leaf * 1
        loss = function(x).square().sum()
        if replaces:
            x.data = gw.zeros(1, 1).expand(30, 20)
        gradients.append(gw.autograd.grad(loss, leaf)[0].tolist())
    assert gradients[0] == gradients[1]


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((70, 131), (1, 0)),
        ((2, 5, 4, 3), (0, 2, 3, 1)),
        ((3, 9, 17, 8), (0, 3, 1, 2)),
        ((4, 5, 2, 6, 9), (4, 2, 1, 0, 3)),
    ],
)
def test_a_transposing_copy_moves_every_element(shape, order, dtype):
    values = np.arange(np.prod(shape), dtype=dtype).reshape(shape).transpose(order)
    np.testing.assert_array_equal(gw.from_numpy(values).contiguous().numpy(), values)
