"""Whole training steps: right, repeatable, safe across threads and fork, and flat in memory."""

import hashlib
import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import gradwell as gw
from benchmarks.workloads import WORKLOADS, training_step
from gradwell.core.dispatch import apply, intercepting
from tests.oracle import to_gradwell, to_numpy

F = gw.nn.functional


def loss_and_gradients(m, model, inputs, labels):
    loss = m.nn.functional.cross_entropy(model(inputs), labels)
    return [loss, *m.autograd.grad(loss, list(model.parameters()))]


@pytest.mark.parametrize("ragged", [False, True], ids=["even", "ragged"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_each_workload_has_pytorchs_loss_and_gradients(name, ragged, sweep):
    if name == "resnet" and not ragged and not sweep:
        pytest.skip("runs in the sweep")
    # In float32, rounding flips a few ReLUs and pooling winners, and that would hide a small fault.
    torch.manual_seed(0)
    (theirs, inputs, labels), ours = WORKLOADS[name](torch, ragged), WORKLOADS[name](gw, ragged)[0]
    inputs = inputs.double() if inputs.is_floating_point() else inputs
    ours.double().load_state_dict(
        {key: to_gradwell(value) for key, value in theirs.double().state_dict().items()}
    )
    expected = loss_and_gradients(torch, theirs, inputs, labels)
    for got, wanted in zip(
        loss_and_gradients(gw, ours, to_gradwell(inputs), to_gradwell(labels)), expected, strict=True
    ):
        np.testing.assert_allclose(to_numpy(got), to_numpy(wanted), rtol=1e-7, atol=1e-11)


def digest(tensors):
    return hashlib.sha256(b"".join(to_numpy(tensor).tobytes() for tensor in tensors)).hexdigest()


@pytest.fixture
def threads():
    before = gw.get_num_threads()
    yield gw.set_num_threads
    gw.set_num_threads(before)


@pytest.mark.parametrize(
    ("name", "tuned"), [*((name, False) for name in WORKLOADS), ("cnn", True), ("resnet", True)]
)
def test_training_is_bit_identical_with_1_2_and_7_threads(name, tuned, threads, sweep):
    for ragged in (True, False) if sweep else (True,):
        digests = set()
        for count in (1, 2, 7):
            threads(count)
            gw.manual_seed(0)
            model, inputs, labels = WORKLOADS[name](gw, ragged)
            model = model.to(memory_format=gw.channels_last) if tuned else model
            loss = F.cross_entropy(F.dropout(model(inputs), 0.1), labels)
            loss.backward()
            gw.optim.Adam(model.parameters()).step()
            digests.add(
                digest([loss, *model.state_dict().values(), *(each.grad for each in model.parameters())])
            )
        assert len(digests) == 1


def test_large_operations_are_bit_identical_with_1_2_and_7_threads(threads):
    def results():
        gw.manual_seed(0)
        x, index = gw.randn(1201, 997), gw.randint(50, (1201,))
        yield from (
            x.sum(),
            x.sum(0),
            x.var(1),
            x.norm(),
            x.cumsum(0),
            x.softmax(0),
            x.sort().values,
            x.t() @ x,
        )
        yield from (x @ x[0], x[:, 0] @ x, gw.zeros(50, 997).index_add(0, index, x), x.flatten().argmax())

    digests = set()
    for count in (1, 2, 7):
        threads(count)
        digests.add(digest(results()))
    assert len(digests) == 1


def train_small_network(seed):
    generator = np.random.default_rng(seed)
    nn = gw.nn
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16 * 49, 4)
    )
    for parameter in model.parameters():
        parameter.data = gw.tensor(generator.normal(0, 0.05, parameter.shape), dtype=gw.float32)
    images, labels = (
        gw.tensor(generator.random((32, 3, 16, 16), np.float32)),
        gw.tensor(generator.integers(0, 4, 32)),
    )
    optimizer, losses = gw.optim.Adam(model.parameters(), 0.003), []
    for _ in range(30):
        optimizer.zero_grad()
        losses.append(F.cross_entropy(model(images), labels))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
    return digest(model.parameters())


def test_python_threads_train_side_by_side():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(train_small_network, range(4))) == list(map(train_small_network, range(4)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_training_works_after_fork():
    expected = train_small_network(0)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(train_small_network, [0, 0]).get(timeout=120) == [expected] * 2


def resident_megabytes_while_batch_sizes_change():
    nn, generator = gw.nn, np.random.default_rng(0)
    model = nn.Sequential(
        nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 100, 10)
    )
    optimizer, sizes = gw.optim.Adam(model.parameters()), []
    # A batch of one takes other kernels, and compiling them takes memory once.
    for step, batch in enumerate([400, 1, *generator.permutation(1500) % 399 + 1]):
        optimizer.zero_grad()
        F.cross_entropy(model(gw.randn(batch, 1, 12, 12)), gw.randint(10, (batch,))).backward()
        optimizer.step()
        if step % 500 == 0:
            sizes.append(
                int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
            )
    return sizes


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_thousand_steps_at_changing_batch_sizes_leave_memory_flat():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        _, settled, *later = pool.apply(resident_megabytes_while_batch_sizes_change)
    # One leaked activation a step would be 640 MB.
    assert max(later) - settled < 8


def test_a_new_shape_or_learning_rate_compiles_nothing(monkeypatch):
    model = gw.nn.Sequential(gw.nn.Linear(20, 30), gw.nn.Tanh(), gw.nn.Linear(30, 5))

    def step(batch, rate):
        F.cross_entropy(model(gw.randn(batch, 20)), gw.randint(5, (batch,))).backward()
        gw.optim.Adam(model.parameters(), rate).step()

    for _ in range(2):
        step(16, 0.1)
    loaded = []
    monkeypatch.setattr(
        "gradwell.runtime.kernel.Kernel._code_for", lambda *arguments: loaded.append(arguments)
    )
    for batch, rate in ((7, 0.01), (300, 0.5)):
        step(batch, rate)
    assert not loaded


def test_a_step_recorded_at_the_interception_point_replays():
    """Everything that a step computes passes `apply`: replaying those calls alone goes on training."""

    def recorded(step):
        calls = []
        with intercepting(lambda call: calls.append((call, result := call.run())) or result):
            loss = step()
        return calls, loss

    @gw.no_grad()
    def replay(calls):
        for call, result in calls:
            fresh = apply(call.primitive, call.operands, call.parameters, call.into)
            for old, new in zip(
                *((each if isinstance(each, tuple) else (each,)) for each in (result, fresh))
            ):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)

    reference, step = training_step(gw, "tiny"), training_step(gw, "tiny")
    expected = [reference().item() for _ in range(6)]
    step()
    calls, loss = recorded(step)
    losses = [replay(calls) or loss.item() for _ in range(4)]
    assert losses == expected[2:] and len(set(losses)) > 1
