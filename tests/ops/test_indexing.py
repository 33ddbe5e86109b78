"""Index expressions, and the indexed reads and writes under them."""

import random
import sys

import numpy as np
import pytest
import torch

import gradwell as gw
from gradwell.ops.gathering import embedding
from tests.oracle import assert_matches


def random_index(chooser, generator, shape):
    """A recipe for each item of an index expression, as a function of the module."""
    items, dim = [], 0
    picked = chooser.choice([(3,), (2, 3), (1,), (0,)])
    while dim < len(shape) and chooser.random() < 0.85:
        size, used = shape[dim], 1
        kind = chooser.choice(
            ["int", "0-d", "slice", "slice", "new", "bool", "...", "list", "array", "tensor", "mask"]
        )
        indices = generator.integers(
            -size, size + (chooser.random() < 0.05), picked[chooser.randrange(len(picked)) :]
        )
        if kind == "int":
            item = chooser.randrange(-size, size)
        elif kind == "0-d":
            item = np.array(chooser.randrange(-size, size))
        elif kind == "slice":
            item = slice(
                *(chooser.choice([None, *range(-6, 7)]) for _ in range(2)), chooser.choice([None, 2, 3])
            )
        elif kind in ("new", "bool"):
            item, used = None if kind == "new" else chooser.random() < 0.8, 0
        elif kind == "...":
            if any(each is ... for _, each in items):
                continue
            item, used = ..., chooser.randint(0, len(shape) - dim)
        elif kind == "mask":
            used = chooser.randint(1, min(2, len(shape) - dim))
            item = generator.random(shape[dim : dim + used]) < 0.5
        else:
            item = indices.tolist() if kind == "list" else indices
        items.append((kind in ("0-d", "tensor", "mask"), item))
        dim += used
    return lambda m: tuple(m.tensor(item) if is_tensor else item for is_tensor, item in items)


def read_and_write(m, array, index, seed):
    generator = np.random.default_rng(seed)

    def noise(shape):
        return m.tensor(generator.normal(size=tuple(shape)), requires_grad=True)

    x = m.from_numpy(array).requires_grad_()
    read = x[index]
    value = noise([size if generator.random() < 0.7 else 1 for size in read.shape[generator.integers(2) :]])
    written, filled = x.clone(), x.detach().clone()
    written[index] = value
    filled[index] = 7
    seeds = [noise(each.shape).detach() for each in (read, written)]
    return read, written, filled, m.autograd.grad([read, written], [x, value], seeds)


def test_random_expressions_read_write_and_differentiate_as_in_pytorch(sweep):
    compared = 0
    cases = 3000 if sweep else 150
    for seed in range(cases):
        chooser, generator = random.Random(seed), np.random.default_rng(seed)
        array = generator.normal(size=[chooser.randint(1, 5) for _ in range(chooser.randint(1, 4))])
        array = array.transpose(generator.permutation(array.ndim)) if seed % 3 == 0 else array
        index = random_index(chooser, generator, array.shape)
        try:
            expected = read_and_write(torch, array, index(torch), seed)
        except IndexError:
            with pytest.raises(IndexError):
                read_and_write(gw, array, index(gw), seed)
            continue
        assert_matches(read_and_write(gw, array, index(gw), seed), expected)
        compared += 1
    assert compared > cases // 2


def test_basic_indices_give_views():
    x = gw.zeros(3, 4)
    for view in (x[1], x[:], x[...], x[None, :, 1::2], x[gw.tensor(2), np.int64(1)]):
        assert view is not x and view._base is x


@pytest.mark.parametrize("wrap", [int, lambda i: [0, i], lambda i: gw.tensor([[0], [i]], dtype=gw.int32)])
@pytest.mark.parametrize("bad", [4, -5])
def test_an_index_out_of_range_is_named_and_changes_nothing(wrap, bad):
    x = gw.zeros(3, 4)
    message = f"index {bad} is out of bounds for dimension 1 with size 4"
    for rows in (slice(None), 0, [0]):
        with pytest.raises(IndexError, match=message):
            x[rows, wrap(bad)]
        with pytest.raises(IndexError, match=message):
            x[rows, wrap(bad)] = 1
    assert not x.numpy().any()


@pytest.mark.parametrize(
    "index", [1.5, "a", [0.5], gw.ones(2), (0, 0, 0), gw.ones(2, dtype=gw.bool), 1 << 70]
)
def test_what_is_no_index_is_refused(index):
    with pytest.raises(IndexError):
        gw.zeros(3, 4)[index]


def test_assignment_reads_overlapping_operands_first():
    x = gw.tensor([2, 0, 1])
    x[x] = x
    assert x.tolist() == [0, 1, 2]
    x[1:] = x[:-1]
    assert x.tolist() == [0, 0, 1]


def test_an_element_gathered_twice_gets_both_gradients():
    x = gw.ones(2, dtype=gw.float64, requires_grad=True)
    x.gather(0, gw.tensor([1, 1])).backward(gw.tensor([0.2, 0.3], dtype=gw.float64))
    assert x.grad.tolist() == [0, 0.5]


@pytest.mark.skipif(sys.platform == "win32", reason="untouched pages count against memory there")
def test_indices_reach_past_two_billion_elements():
    far = (1 << 31) + 5
    x = gw.from_numpy(np.zeros(far + 3, np.uint8))
    x[far] = 1
    x[[-1]] = 2
    assert x[gw.tensor([5, far, -1])].tolist() == [0, 1, 2]
    assert x.view(2, -1)[gw.tensor([1], dtype=gw.int32), -3:].tolist() == [[1, 0, 2]]


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_duplicate_rows_add_up_in_order_on_any_number_of_threads(threads):
    generator = np.random.default_rng(0)
    words, grad = generator.integers(0, 11, 3000), generator.normal(size=(3000, 100)).astype(np.float32)
    expected = np.zeros((11, 100), np.float32)
    np.add.at(expected, words, grad)
    weight, before = gw.zeros(11, 100, requires_grad=True), gw.get_num_threads()
    gw.set_num_threads(threads)
    try:
        embedding(gw.from_numpy(words), weight).backward(gw.from_numpy(grad))
    finally:
        gw.set_num_threads(before)
    np.testing.assert_array_equal(weight.grad.numpy(), expected)


def test_as_strided_stays_inside_its_storage():
    x = gw.zeros(6)
    assert x[4:].as_strided((6,), (1,), 0).shape == (6,)
    for arguments in [((3,), (1,)), ((2,), (-1,)), ((1,), (1,), -1), ((2,), (1 << 62,)), ((1,), (1,), 6)]:
        with pytest.raises(RuntimeError):
            x[4:].as_strided(*arguments)


def test_a_recorded_write_beyond_a_base_is_refused():
    base = gw.zeros(100)[:2].detach()
    with pytest.raises(RuntimeError):
        base.as_strided((100,), (1,)).add_(gw.ones(100, requires_grad=True))


def test_thousands_of_tensors_are_joined_and_get_their_gradients():
    parts = [gw.full((1 + i % 2,), float(i), requires_grad=True) for i in range(3000)]
    whole = gw.cat(parts)
    whole.backward(whole.detach())
    assert whole.tolist() == [i for i in range(3000) for _ in range(1 + i % 2)]
    assert all(part.grad.tolist() == part.tolist() for part in parts)
