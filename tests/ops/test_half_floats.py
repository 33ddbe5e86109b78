"""float16 and bfloat16: exact conversions, and every kind of primitive against PyTorch."""

import copy
import io
import itertools
import pickle

import numpy as np
import pytest
import torch

import gradwell as gw
from gradwell.core.dtypes import DTYPES
from tests.oracle import assert_matches, to_gradwell

both = pytest.mark.parametrize("name", ["float16", "bfloat16"])


@both
def test_every_value_widens_exactly_and_every_midpoint_rounds_to_even(name):
    dtype = getattr(gw, name)
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype.numpy)
    wide = every.astype(np.float32)
    np.testing.assert_array_equal(gw.from_numpy(every).float().numpy(), wide)
    bits, midpoint = wide.view(np.uint32), 1 << (12 if name == "float16" else 15)
    near = [(bits + np.uint32(midpoint + step)).view(np.float32) for step in (-1, 0, 1)]
    values = np.concatenate([wide, *near, np.arange(4096, dtype=np.float32) * 2**-26])
    expected = torch.from_numpy(values).to(getattr(torch, name)).float().numpy()
    narrowed = gw.from_numpy(values).to(dtype).numpy().astype(np.float32)
    np.testing.assert_array_equal(narrowed, expected)
    assert (np.signbit(narrowed) == np.signbit(expected))[~np.isnan(expected)].all()


def test_promotion_and_limits_are_pytorchs():
    for a, b in itertools.product(DTYPES, repeat=2):
        expected = torch.promote_types(getattr(torch, a), getattr(torch, b))
        assert f"torch.{gw.promote_types(DTYPES[a], DTYPES[b]).name}" == str(expected)
    for name, field in itertools.product(
        ("float16", "bfloat16", "complex64"), ("eps", "max", "tiny", "bits")
    ):
        assert getattr(gw.finfo(DTYPES[name]), field) == getattr(torch.finfo(getattr(torch, name)), field)


def assign(m, x, w):
    x = x.clone()
    x[m.tensor([2, 0])] = w[:2]
    return x.mul_(3)


PROGRAMS = {
    "elementwise": lambda m, x, w: x * w + 1,
    "mixed": lambda m, x, w: x + w.float(),
    "compare": lambda m, x, w: x * (m.full_like(x, 0.1) == 0.1),
    "matmul": lambda m, x, w: x @ w.T,
    "sum": lambda m, x, w: x.sum(1),
    "max": lambda m, x, w: x.max(1).values,
    "softmax": lambda m, x, w: x.softmax(1),
    "norm": lambda m, x, w: m.nn.functional.layer_norm(x, (8,), w[0].float(), w[1].float()),
    "join": lambda m, x, w: m.cat([x.flip(0), w[m.tensor([1, 1])]]),
    "assign": assign,
}


@pytest.mark.parametrize(("program", "name"), [*zip(PROGRAMS, itertools.cycle(["float16", "bfloat16"]))])
def test_values_and_gradients_match_pytorch_eagerly_and_captured(program, name):
    torch.manual_seed(0)
    theirs = [torch.randn(4, 8).to(getattr(torch, name)).requires_grad_() for _ in range(2)]

    def step(m, x, w):
        y = PROGRAMS[program](m, x, w)
        seed = m.arange(y.numel()).view(y.shape).to(y.dtype) / 32
        return y.detach(), m.autograd.grad(y, (x, w), seed, materialize_grads=True)

    expected, ours = step(torch, *theirs), [*map(to_gradwell, theirs)]
    assert_matches(step(gw, *ours), expected)
    assert_matches(gw.function(lambda x, w: step(gw, x, w))(*ours), expected)


def test_a_long_sum_is_not_rounded_on_the_way():
    assert gw.ones(4096, dtype=gw.bfloat16).sum().item() == 4096


def test_mixed_dtypes_are_refused_where_pytorch_refuses_them():
    with pytest.raises(RuntimeError, match="one dtype"):
        gw.ones(2, 2).half() @ gw.ones(2, 2)
    with pytest.raises(RuntimeError, match="overflow"):
        gw.full((1,), 1e9, dtype=gw.float16)


def test_uniform_draws_stay_below_one():
    assert gw.rand(4096, dtype=gw.bfloat16).max() < 1


def test_a_half_module_trains():
    gw.manual_seed(0)
    layer, x = gw.nn.Linear(8, 1).half(), gw.randn(16, 8).half()
    optimizer, losses = gw.optim.SGD(layer.parameters(), lr=0.1, momentum=0.5), []
    for _ in range(20):
        optimizer.zero_grad()
        losses.append((layer(x) - x[:, :1]).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert layer.weight.grad.dtype is gw.float16 and losses[-1] < losses[0] / 20


@pytest.mark.parametrize("name", ["float16", "bfloat16", "complex64", "complex128"])
def test_tensors_print_and_survive_copies(name):
    data = [1.5, -2 + 0.25j if "complex" in name else -2.25]
    x, theirs = gw.tensor(data, dtype=DTYPES[name]), torch.tensor(data, dtype=getattr(torch, name))
    assert repr(x) == repr(theirs).replace("torch", "gradwell")
    assert x.type() == theirs.type().replace("torch", "gradwell")
    gw.save(x, file := io.BytesIO())
    file.seek(0)
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), gw.tensor(x.numpy()), gw.load(file)):
        assert twin.dtype is x.dtype and twin.tolist() == data


def test_view_as_another_dtype_reads_the_bits_and_is_not_fused_away():
    def bits(m, x):
        y = (x + 1).view(m.int32)
        return y + 1, y.sum(1), m.ones(2, 4).view(m.int32) + y, x.view(m.int16), x.view(m.int64)

    x = torch.arange(8.0).view(2, 4)
    assert_matches(bits(gw, to_gradwell(x)), bits(torch, x))
    assert_matches(gw.function(lambda x: bits(gw, x))(to_gradwell(x)), bits(torch, x))
    with pytest.raises(RuntimeError, match="multiples of 8 bytes"):
        gw.ones(3).view(gw.float64)
