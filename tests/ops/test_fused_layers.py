"""Pooling, the LSTM and attention: what the table's rows can't show."""

import numpy as np
import pytest
import torch

import gradwell as gw
from gradwell.core.dispatch import intercepting
from gradwell.ops import attention, pooling, recurrent
from gradwell.ops.attention import scaled_dot_product_attention
from tests.oracle import assert_matches, to_gradwell, to_numpy


def uniform(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape))) - 0.5


def results_and_gradients(function, *operands):
    operands = [each.detach().requires_grad_() for each in operands]
    results = function(*operands)
    results = results if isinstance(results, tuple) else (results,)
    sum((result * result).sum() for result in results if result.requires_grad).backward()
    return [*results, *(each.grad for each in operands)]


def compare(ours, theirs, *operands):
    expected = results_and_gradients(theirs, *operands)
    assert_matches(results_and_gradients(ours, *map(to_gradwell, operands)), expected)


IMAGE, HEADS = [(2, 40, 30, 31)], [(2, 300, 12), (2, 140, 12), (2, 140, 20)]
FUSED = {
    "max_pool": (pooling.MAX_POOL, lambda x: pooling.max_pool2d(x, 3, 2, 1, 2, True), IMAGE),
    "average_pool": (pooling.AVERAGE_POOL, lambda x: pooling.adaptive_avg_pool2d(x, (7, 9)), IMAGE),
    "lstm": (
        recurrent.LSTM,
        lambda *operands: recurrent.lstm_layer(*operands, reverse=True),
        [(3, 20, 5), (20, 70), (20, 70), (280, 5), (280, 70)],
    ),
    "attention": (
        attention.ATTENTION,
        lambda *qkv: scaled_dot_product_attention(*qkv, is_causal=True),
        HEADS,
    ),
}


@pytest.mark.parametrize("name", FUSED)
def test_a_kernel_matches_its_definition(name):
    primitive, function, shapes = FUSED[name]
    compared = []

    def compare_with_definition(call):
        results = call.run()
        if call.primitive.name in (primitive.name, f"{primitive.name}_backward"):
            keywords = call.primitive.keywords(call.parameters)
            twins = call.primitive.definition(*call.operands, **keywords)
            for result, twin in zip(*(x if isinstance(x, tuple) else (x,) for x in (results, twins))):
                assert_matches(result, torch.from_numpy(to_numpy(twin)))
            compared.append(call.primitive)
        return results

    with intercepting(compare_with_definition):
        results_and_gradients(function, *(to_gradwell(uniform(*shape)) for shape in shapes))
    assert len(compared) == 2


@pytest.mark.parametrize("name", FUSED)
def test_the_number_of_threads_changes_no_bit(name):
    _, function, shapes = FUSED[name]
    operands, usual, runs = [to_gradwell(uniform(*shape)) for shape in shapes], gw.get_num_threads(), []
    try:
        for threads in (1, 3):
            gw.set_num_threads(threads)
            runs.append([to_numpy(each).tobytes() for each in results_and_gradients(function, *operands)])
    finally:
        gw.set_num_threads(usual)
    assert runs[0] == runs[1]


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("max_pool2d", (3, 2, 1, 2)),
        ("avg_pool2d", (3, 2, 1)),
        ("adaptive_max_pool2d", (7,)),
        ("adaptive_avg_pool2d", (1,)),
    ],
)
def test_pooling_a_plane_of_many_bands_with_ties(name, arguments, memory_format):
    x = (uniform(1, 11, 190, 181) * 6).round().contiguous(memory_format=memory_format)
    ours, theirs = getattr(pooling, name), getattr(torch.nn.functional, name)
    compare(lambda x: ours(x, *arguments), lambda x: theirs(x, *arguments), x)


def test_attention_reads_split_heads_in_place_and_keeps_their_order():
    def attend(function, qkv):
        q, k, v = (each.view(2, 70, 3, 16).transpose(1, 2) for each in qkv.split(48, 2))
        return function(q, k, v, is_causal=True).transpose(1, 2).view(2, 70, 48)

    qkv, launched = uniform(2, 70, 144), []
    theirs = torch.nn.functional.scaled_dot_product_attention
    compare(lambda x: attend(scaled_dot_product_attention, x), lambda x: attend(theirs, x), qkv)
    operand = to_gradwell(qkv)
    with intercepting(lambda call: launched.append(call.primitive) or call.run()):
        attend(scaled_dot_product_attention, operand)
    assert [each for each in launched if each.lower] == [attention.ATTENTION]


@pytest.mark.parametrize("queries", [2, 20])
def test_a_query_that_sees_no_key_gives_zeros_and_finite_gradients(queries):
    mask = to_gradwell(torch.arange(queries)[:, None] > 0)
    operands = [to_gradwell(uniform(1, size, 8)) for size in (queries, 9, 9)]
    out, *grads = results_and_gradients(lambda *qkv: scaled_dot_product_attention(*qkv, mask), *operands)
    assert not to_numpy(out)[0, 0].any() and to_numpy(out)[0, 1].all()
    assert all(np.isfinite(to_numpy(grad)).all() for grad in grads)
    assert not to_numpy(scaled_dot_product_attention(*operands, mask))[0, 0].any()


def test_a_hugely_negative_mask_keeps_the_gradient_right():
    mask, operands = torch.full((9,), -1e9), [uniform(size, 8) for size in (5, 9, 9)]
    compare(
        lambda *qkv: scaled_dot_product_attention(*qkv, to_gradwell(mask)),
        lambda q, k, v: (q @ k.T / 8**0.5 + mask).softmax(-1) @ v,
        *operands,
    )


@pytest.mark.parametrize("queries", [2, 20])
def test_a_nan_query_spoils_its_own_row_alone(queries):
    q, k = uniform(queries, 8), uniform(150, 8)
    q[1, 3] = torch.nan
    actual = scaled_dot_product_attention(*map(to_gradwell, (q, k, k)))
    assert_matches(actual, (q @ k.T / 8**0.5).softmax(-1) @ k)


def test_attention_dropout_zeroes_some_weights_and_rescales_the_rest():
    gw.manual_seed(0)
    weights = to_numpy(
        scaled_dot_product_attention(gw.ones(64, 4), gw.ones(32, 4), gw.eye(32), dropout_p=0.25)
    )
    assert 0.2 < (weights == 0).mean() < 0.3
    np.testing.assert_allclose(weights[weights != 0], 1 / 32 / 0.75, rtol=1e-6)
