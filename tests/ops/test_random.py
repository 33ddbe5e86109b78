"""The random stream, its state, and the distributions. Every test is seeded."""

import copy
import math
import os
import pickle
import signal
import threading

import numpy as np
import pytest

import gradwell as gw
from gradwell.compiler.maths.random import philox
from gradwell.compiler.target import host_targets
from gradwell.compiler.types import uint64
from gradwell.core.dispatch import intercepting
from gradwell.core.plans import forget_plans
from gradwell.ops.dropout import dropout, dropout2d
from gradwell.runtime.kernel import kernel
from gradwell.runtime.targets import use_target

COUNT = 100_000

# Counter, key and result, from the known-answer tests of Random123.
KNOWN_ANSWERS = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


@pytest.fixture(autouse=True)
def seeded():
    gw.manual_seed(1)


@kernel
def run_philox(words):
    given = [uint64(words[i]) for i in (0, 1, 2, 3, 4, 5)]
    for i, word in enumerate(philox(tuple(given[:4]), tuple(given[4:]))):
        words[i] = word


@pytest.mark.parametrize(("counter", "key", "expected"), KNOWN_ANSWERS)
def test_philox_gives_the_published_answers(counter, key, expected):
    words = np.array(counter + key)
    run_philox(words)
    assert words[:4].tolist() == expected


def test_the_stream_is_philox_of_the_position_and_the_draw():
    gw.manual_seed(0x299F31D0A4093822)
    gw.rand(1)
    values = gw.rand(3000).numpy()
    for element, position, quarter in [(0, 0, 0), (65, 1, 1), (1024 + 256 + 192 + 5, 256 + 64 + 5, 3)]:
        words = np.array([position, 0, 1, 0, 0xA4093822, 0x299F31D0])
        run_philox(words)
        assert values[element] == (words[quarter] >> 8) / 2**24


def test_the_stream_is_the_same_for_every_target_and_thread_count():
    found, before = [], gw.get_num_threads()
    try:
        for threads, name in enumerate([*host_targets(), next(iter(host_targets()))], 1):
            gw.set_num_threads(threads)
            forget_plans()
            with use_target(name):
                gw.manual_seed(5)
                found.append((gw.rand(COUNT + 7).tolist(), gw.randint(2**50, (COUNT + 7,)).tolist()))
    finally:
        gw.set_num_threads(before)
        forget_plans()
    assert all(each == found[0] for each in found)


def assert_distributed(tensor, cdf):
    """Kolmogorov and Smirnov's test, at the level 0.001."""
    chances = np.sort(np.vectorize(cdf)(tensor.double().numpy().ravel()))
    assert np.abs(chances - (np.arange(chances.size) + 0.5) / chances.size).max() < 1.95 / chances.size**0.5


def assert_frequencies(indices, chances):
    """Each count is within four standard deviations."""
    indices, chances = np.asarray(indices, "int64").ravel(), np.array(chances)
    counts = np.bincount(indices, minlength=len(chances))
    assert (
        np.abs(counts - indices.size * chances) <= 4 * np.sqrt(indices.size * chances * (1 - chances))
    ).all()


def normal_cdf(x):
    return 0.5 * math.erfc(-x / math.sqrt(2))


@pytest.mark.parametrize("dtype", [gw.float32, gw.float64], ids=str)
def test_continuous_distributions(dtype):
    x = gw.empty(COUNT, dtype=dtype)
    assert_distributed(gw.rand_like(x), lambda v: v)
    assert_distributed(gw.randn_like(x), normal_cdf)
    assert_distributed(x.uniform_(-2, 6), lambda v: (v + 2) / 8)
    assert_distributed(x.normal_(3, 2), lambda v: normal_cdf((v - 3) / 2))
    assert_distributed(x.exponential_(4), lambda v: -math.expm1(-4 * v))
    assert_distributed((gw.normal(x, x + 1) - x) / (x + 1), normal_cdf)


def test_normals_have_their_tails():
    assert_frequencies(gw.randn(20 * COUNT).abs() > 4, [1 - 2 * normal_cdf(-4), 2 * normal_cdf(-4)])


def test_elements_and_draws_are_uncorrelated():
    first, second = gw.randn(COUNT).numpy(), gw.randn(COUNT).numpy()
    for other in (second, *(np.roll(first, lag) for lag in (1, 16, 64, 256, 1024))):
        assert abs(np.corrcoef(first, other)[0, 1]) < 4 / COUNT**0.5


def test_uniform_never_reaches_its_upper_end():
    assert set(gw.empty(1000).uniform_(2**23, 2**23 + 1).tolist()) == {2**23}


def test_integers_are_uniform_over_any_range():
    assert_frequencies(gw.randint(-3, 4, (COUNT,)) + 3, [1 / 7] * 7)
    assert_frequencies(gw.empty(COUNT, dtype=gw.uint8).random_(), [1 / 256] * 256)
    assert_frequencies(gw.empty(COUNT, dtype=gw.bool).random_(), [0.5] * 2)
    assert_frequencies(gw.empty(COUNT).random_(3), [1 / 3] * 3)
    wide = gw.empty(COUNT, dtype=gw.int64)
    assert_distributed(wide.random_(), lambda v: v / 2**63)
    assert_distributed(wide.random_(-(2**63), None), lambda v: v / 2**64 + 0.5)
    assert_distributed(gw.randint_like(wide, -(2**62), 2**63 - 1), lambda v: (v + 2**62) / (3 * 2**62))


def test_permutations_are_complete_and_equally_likely():
    assert [sorted(gw.randperm(n).tolist()) for n in (0, 1, 5000)] == [list(range(n)) for n in (0, 1, 5000)]
    orders = [tuple(gw.randperm(3).tolist()) for _ in range(3000)]
    assert_frequencies(np.unique(orders, axis=0, return_inverse=True)[1], [1 / 6] * 6)


@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_bernoulli_has_its_probability(p):
    assert_frequencies(gw.empty(COUNT, dtype=gw.bool).bernoulli_(p), [1 - p, p])
    assert_frequencies(gw.bernoulli(gw.full((COUNT,), float(p))), [1 - p, p])
    assert_frequencies(gw.empty(COUNT, dtype=gw.int64).bernoulli_(gw.tensor(float(p))), [1 - p, p])


def test_multinomial_follows_the_weights():
    weights, chances = gw.tensor([1.0, 0.0, 3.0, 4.0, 0.0]), [1 / 8, 0, 3 / 8, 1 / 2, 0]
    rows = weights.expand(20_000, 5)
    assert_frequencies(gw.multinomial(weights, COUNT, True), chances)
    assert_frequencies(gw.multinomial(rows, 3, True), chances)
    assert_frequencies(gw.multinomial(rows, 1), chances)
    distinct = gw.multinomial(rows, 3).numpy()
    assert (np.sort(distinct) == [0, 2, 3]).all()
    assert_frequencies(distinct[distinct[:, 0] == 3, 1], [1 / 4, 0, 3 / 4])


def test_a_fill_writes_only_its_own_elements():
    base = gw.zeros(4, 6)
    base.narrow(1, 1, 2).uniform_(1, 2)
    assert ((base.numpy() >= 1) == [0, 1, 1, 0, 0, 0]).all()


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_any_shape_on_any_device(shape, device):
    x = gw.rand(shape, device=device)
    for each in (
        gw.randn_like(x),
        gw.randint_like(x, 3),
        x.bernoulli(),
        gw.normal(x, 1.0),
        dropout(x),
        x.normal_(),
    ):
        assert (each.shape, each.device, each.dtype) == (shape, gw.device(device), gw.float32)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: gw.rand(3, dtype=gw.int64), NotImplementedError),
        (lambda: gw.rand(3, generator=1), TypeError),
        (lambda: gw.empty(3).uniform_(2, 1), RuntimeError),
        (lambda: gw.empty(3).uniform_(-3e38, 3e38), RuntimeError),
        (lambda: gw.empty(3).normal_(0, -1), RuntimeError),
        (lambda: gw.empty(3).exponential_(0), RuntimeError),
        (lambda: gw.empty(3).bernoulli_(1.5), RuntimeError),
        (lambda: gw.zeros(3, requires_grad=True).normal_(), RuntimeError),
        (lambda: gw.normal(0.0, -gw.ones(3)), RuntimeError),
        (lambda: gw.bernoulli(gw.tensor([0.5, math.nan])), RuntimeError),
        (lambda: gw.randint(3, 3, (2,)), RuntimeError),
        (lambda: gw.randint(300, (2,), dtype=gw.uint8), RuntimeError),
        (lambda: gw.randperm(300, dtype=gw.uint8), RuntimeError),
        (lambda: gw.randperm(-1), RuntimeError),
        (lambda: gw.multinomial(gw.zeros(3), 1), RuntimeError),
        (lambda: gw.multinomial(gw.tensor([1.0, -1.0]), 2, True), RuntimeError),
        (lambda: gw.multinomial(gw.ones(3), 4), RuntimeError),
        (lambda: gw.manual_seed(2**64), ValueError),
        (lambda: gw.set_rng_state(gw.zeros(5056, dtype=gw.uint8)), RuntimeError),
        (lambda: gw.set_rng_state(gw.zeros(16)), TypeError),
        (lambda: dropout(gw.ones(3), 1.5), ValueError),
    ],
)
def test_bad_arguments_raise(call, error):
    with pytest.raises(error):
        call()


def test_a_state_can_be_saved_copied_and_restored():
    generator = gw.Generator().manual_seed(-1)
    assert generator.initial_seed() == 2**64 - 1
    gw.rand(2, generator=generator)
    twins = [gw.Generator().set_state(generator.get_state()), copy.deepcopy(generator)]
    twins.append(pickle.loads(pickle.dumps(generator)))
    gw.set_rng_state(generator.get_state())
    expected = gw.rand(5, generator=generator).tolist()
    assert all(gw.rand(5, generator=twin).tolist() == expected for twin in (*twins, None))
    assert gw.seed() == gw.initial_seed() != 2**64 - 1


def test_recorded_calls_replay_with_fresh_numbers():
    calls = []

    def record(call):
        calls.append((call, call.run()))
        return calls[-1][1]

    with intercepting(record):
        gw.rand(4)
    expected = gw.rand(4).tolist()
    gw.manual_seed(1)
    for _ in range(2):
        for call, result in calls:
            result.copy_(call.run())
    assert calls[-1][1].tolist() == expected


def test_threads_never_share_a_draw():
    def draw(found):
        found.extend(gw.randint(2**62, ()).item() for _ in range(2000))

    together, alone = [], []
    threads = [threading.Thread(target=draw, args=(together,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    gw.manual_seed(1)
    for _ in threads:
        draw(alone)
    assert sorted(together) == sorted(alone)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_can_draw_after_a_fork_amid_draws():
    stop = threading.Event()

    def draw():
        while not stop.is_set():
            gw.rand(1)

    gw.rand(1)
    thread = threading.Thread(target=draw)
    thread.start()
    try:
        for _ in range(3):
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(0 if 0 <= gw.rand(1).item() < 1 else 1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("width", [500, 250])
def test_dropout_scales_what_it_keeps_and_its_gradients_alike(inplace, width):
    x = (gw.rand(200, 500, dtype=gw.float64) + 1).requires_grad_()
    source = x.clone().narrow(1, 0, width)
    result = dropout(source, 0.75, inplace=inplace)
    assert (result is source) == inplace
    mask = result.detach().numpy() / x.detach().numpy()[:, :width]
    assert set(mask.ravel()) == {0, 4}
    assert_frequencies(mask > 0, [0.75, 0.25])
    (first,) = gw.autograd.grad((result * result).sum(), x, create_graph=True)
    (second,) = gw.autograd.grad(first.sum(), x)
    np.testing.assert_array_equal(second.numpy()[:, :width], 2 * mask**2)


def test_dropout_at_its_extremes():
    x = gw.ones(2, 3, 4, 5).contiguous(memory_format=gw.channels_last)
    assert dropout(x, 0.0) is x and dropout(x, training=False) is x
    assert not dropout(x, 1.0).numpy().any()
    assert dropout(x).stride() == x.stride()


def test_dropout2d_drops_whole_channels():
    result = dropout2d(gw.ones(100, 100, 2, 3), 0.5).numpy()
    assert (result == result[:, :, :1, :1]).all() and set(result.ravel()) == {0, 2}
    assert_frequencies(result[:, :, 0, 0] > 0, [0.5, 0.5])
