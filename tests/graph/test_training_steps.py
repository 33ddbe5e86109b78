"""Whole training steps as one graph, against the same steps run eagerly."""

import os
import subprocess
import sys

import numpy as np
import pytest

import gradwell as gw
from benchmarks.workloads import WORKLOADS
from tests.graph.compare import assert_same
from tests.oracle import to_numpy

nn, F = gw.nn, gw.nn.functional


def train(name, dtype, steps, wrap, batch=None):
    gw.manual_seed(0)
    model, inputs, labels = WORKLOADS[name](gw, False)
    model, inputs = model.to(dtype), inputs.to(dtype) if inputs.is_floating_point() else inputs
    optimizer = gw.optim.Adam(model.parameters(), lr=1e-4)

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    losses = [step(inputs[:batch], labels[:batch]) for _ in range(steps)]
    assert getattr(step, "capture_count", 1) == 1
    return losses, [each.grad for each in model.parameters()], dict(model.state_dict())


@pytest.mark.parametrize("name", WORKLOADS)
def test_one_float32_step_has_eagers_loss_and_gradients(name):
    got, wanted = (train(name, gw.float32, 1, wrap)[:2] for wrap in (gw.function, lambda step: step))
    assert_same(got[0], wanted[0])
    for ours, theirs in zip(got[1], wanted[1], strict=True):
        assert ours.stride() == theirs.stride()
        np.testing.assert_allclose(
            to_numpy(ours), to_numpy(theirs), rtol=1e-4, atol=1e-4 * theirs.abs().max().item()
        )


@pytest.mark.parametrize("name", WORKLOADS)
def test_twenty_float64_steps_match_eager(name, sweep):
    if name in ("resnet", "gpt", "lstm") and not sweep:
        pytest.skip("runs in the sweep")
    assert_same(*(train(name, gw.float64, 20, wrap) for wrap in (gw.function, lambda step: step)))


OPTIMIZERS = {
    "sgd": lambda params: gw.optim.SGD(params, lr=0.1),
    "momentum": lambda params: gw.optim.SGD(params, lr=0.1, momentum=0.9, dampening=0.5, weight_decay=0.1),
    "adamw": lambda params: gw.optim.AdamW(params, lr=0.1, amsgrad=True),
}


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_clipping_batch_norm_dropout_and_a_schedule_are_one_graph(optimizer, set_to_none):
    def run(wrap):
        gw.manual_seed(0)
        model = nn.Sequential(
            nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6), nn.Dropout(0.3), nn.Linear(6, 3)
        ).double()
        updater = OPTIMIZERS[optimizer](model.parameters())

        @wrap
        def step(x, y):
            updater.zero_grad(set_to_none)
            (loss := F.cross_entropy(model(x), y)).backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            updater.step()
            return loss, norm

        results = []
        for _ in range(8):
            results.append(step(gw.rand(5, 4).double(), gw.randint(3, (5,))))
            updater.param_groups[0]["lr"] *= 0.9
        assert getattr(step, "capture_count", 2) == 2
        return results, dict(model.state_dict()), updater.param_groups[0]["lr"]

    assert_same(run(gw.function), run(lambda step: step))


def test_what_only_an_untaken_branch_uses_has_no_gradient_and_is_not_updated():
    def run(wrap):
        left, right = (gw.full((2,), value, requires_grad=True) for value in (0.0, 2.0))
        optimizer = gw.optim.Adam([left, right], lr=0.1)

        @wrap
        def step(x):
            optimizer.zero_grad()
            root = left.abs().sqrt()  # infinitely steep at first
            gw.cond(x.sum() > 0, lambda: (right * x).sum(), lambda: (root * x).sum()).backward()
            optimizer.step()

        found = []
        for sign in (1, 1, -1, 1):
            step(gw.full((2,), float(sign)))
            found.append([left.clone(), right.clone(), left.grad, right.grad])
            left.data.fill_(0.5)
        return found

    assert_same(run(gw.function), run(lambda step: step))


def test_backward_and_step_inside_a_branch_and_a_loop():
    def run(wrap):
        w = gw.ones(2, requires_grad=True)
        optimizer = gw.optim.SGD([w], lr=0.1, momentum=0.5)

        def update(loss):
            loss.backward()
            optimizer.step()

        def iterate(count, x):
            optimizer.zero_grad()
            loss = (w * x).square().sum()
            gw.cond(loss > 0.3, lambda: update(loss), lambda: None)
            return count - 1, x

        train = wrap(lambda count, x: gw.while_loop(lambda count, x: count > 0, iterate, (count, x)))
        return [(train(gw.tensor(count), gw.ones(2)), w.clone(), w.grad) for count in (2, 0, 1, 6)]

    assert_same(run(gw.function), run(lambda step: step))


SCRIPT = """
import gradwell as gw
from benchmarks.workloads import training_step
print(gw.function(training_step(gw, "tiny"))().item())
"""


def test_a_warm_cache_generates_no_machine_code(tmp_path):
    def run():
        environment = {**os.environ, "GRADWELL_CACHE_DIR": str(tmp_path)}
        output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment)
        return output, {path.name: path.stat().st_mtime_ns for path in (tmp_path / "kernels").iterdir()}

    assert run() == run()  # whatever is compiled is written to the cache
