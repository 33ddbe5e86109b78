"""What can't be captured raises, or under `gw.compile` warns, and never gives a frozen value."""

import _thread
import random
import threading
import time

import numpy as np
import pytest

import gradwell as gw

history = []
REFUSED = {
    r"`item\(\)` needs the values": lambda x: x * x.sum().item(),
    r"`numpy\(\)` needs the values": lambda x: x.numpy(),
    r"`tolist\(\)` needs the values": lambda x: x.tolist(),
    r"`float\(\)` needs the values": lambda x: float(x[0]),
    r"`data_ptr\(\)` needs the values": lambda x: x.data_ptr() > 0,
    "NumPy needs the values": lambda x: np.sin(x),
    "formatting needs the values": lambda x: f"{x[0]:.2f}",
    "size of this result depends on data": lambda x: x[x > 0],
    "result depends on data": lambda x: x[: x.argmax()],
    "depends on data": lambda x: gw.zeros(gw.arange(x.argmax()).shape),
    r"shape \(2,\) on one path and .* shape \(1,\)": lambda x: gw.cond(x[0] > 0, lambda: x, lambda: x[:1]),
    "before an iteration": lambda x: gw.while_loop(lambda y: y.sum() < 9, lambda y: (gw.cat([y, y]),), (x,)),
    "appends to `history`": lambda x: history.append(x),
    "random": lambda x: x + random.random() * 0,
    "time|clock": lambda x: x + time.time() * 0,
}


@pytest.mark.parametrize("words", REFUSED)
def test_function_raises_and_compile_warns_with_the_users_line(words):
    function, x = REFUSED[words], gw.tensor([1.0, 2.0])
    history.clear()
    for strict in (gw.function(function), gw.compile(function, fullgraph=True)):
        with pytest.raises(gw.CaptureError, match=words) as raised:
            strict(x)
        assert f"{__file__}:{function.__code__.co_firstlineno}" in str(raised.value) and not history
    compiled = gw.compile(function)
    with pytest.warns(UserWarning) as caught:
        results = [compiled(x), compiled(x)]
    assert [str(raised.value) in str(each.message) for each in caught] == [True]
    assert len(history) in (0, 2) and repr(results[1]) == repr(function(x))


def test_a_refusal_stands_even_if_the_function_catches_it():
    namespace = {}
    exec("def function(x):\n try:\n  return x * x.item()\n except Exception:\n  return x", namespace)
    with pytest.raises(gw.CaptureError, match="item"):
        gw.function(namespace["function"])(gw.ones(1))


def test_without_source_straight_lines_work_and_branches_are_refused():
    namespace = {"scale": 2}
    exec("straight = lambda x: x * scale\nbranching = lambda x: x if x > 0 else -x", namespace)
    straight = gw.function(namespace["straight"])
    assert straight(gw.ones(1)).item() == 2
    namespace["scale"] = 3
    assert straight(gw.ones(1)).item() == 3
    with pytest.raises(gw.CaptureError, match=r"gw\.cond"):
        gw.function(namespace["branching"])(gw.ones(1))


def test_a_failed_capture_leaves_everything_as_it_was():
    model = gw.nn.Linear(2, 2)
    weights = model.weight.tolist()
    optimizer = gw.optim.SGD(model.parameters(), lr=1.0)

    def step(x):
        (loss := model(x).sum()).backward()
        optimizer.step()
        return loss.item()

    with pytest.raises(gw.CaptureError):
        gw.function(step)(gw.ones(2))
    assert type(model.weight) is gw.nn.Parameter and model.weight._version == model.bias._version
    assert model.weight.grad is None and model.weight.tolist() == weights


def test_storing_a_result_outside_is_refused_at_the_first_call():
    class Keeper:
        last = None

        def run(self, x):
            self.last = x * 2

    with pytest.raises(gw.CaptureError, match=r"assigns `self\.last`"):
        gw.function((keeper := Keeper()).run)(gw.ones(1))
    assert keeper.last is None


def test_a_tensor_that_escapes_its_graph_raises_when_used():
    escaped = gw.function(lambda x: Exception(x * 2))(gw.ones(2)).args[0]
    for use in (lambda: escaped + 1, escaped.tolist, lambda: gw.function(gw.neg)(escaped)):
        with pytest.raises(gw.CaptureError, match="belongs to a graph"):
            use()


def test_backward_into_earlier_history_is_refused():
    with pytest.raises(gw.CaptureError, match="before the captured function"):
        gw.function(lambda x: x.sum().backward())(gw.ones(2, requires_grad=True) * 2)


def test_a_write_to_what_might_be_an_argument_is_refused():
    with pytest.raises(gw.CaptureError, match="also another tensor"):
        gw.function(lambda x: gw.cond(x.sum() > 0, lambda: x, lambda: x * 2).add_(1))(gw.ones(2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: x[i[None]],
        lambda x, i: x[i : i + 2],
        lambda x, i: x.clone().__setitem__(i, 1.0),
        lambda x, i: gw.nn.functional.embedding(i, x[:, None]),
        lambda x, i: gw.nn.functional.cross_entropy(x, i),
    ],
)
def test_an_index_out_of_range_raises_and_the_graph_runs_again(function):
    captured, x = gw.function(function), gw.arange(4.0)
    for _ in range(2):
        with pytest.raises(IndexError, match="7"):
            captured(x, gw.tensor(7))
        assert repr(captured(x, gw.tensor(1))) == repr(function(x, gw.tensor(1)))
    assert captured.capture_count == 1


def test_a_counters_arithmetic_raises_as_pythons_does():
    def count(step):
        return gw.function(
            lambda n: gw.while_loop(lambda i, k: n > i, lambda i, k: (i + 1, step(i, k)), (0, 3))[1]
        )

    assert count(lambda i, k: (k - 10) // -3 + k % 2 + 2**i)(gw.tensor(2)) == 4
    with pytest.raises(ZeroDivisionError):
        count(lambda i, k: k // (2 - i))(gw.tensor(5))
    with pytest.raises(OverflowError, match="64 bits"):
        count(lambda i, k: k * k)(gw.tensor(9))


def test_ctrl_c_stops_an_endless_loop():
    spin = gw.function(lambda x: gw.while_loop(lambda x: x > 0, lambda x: (x * 1,), (x,)))
    spin(gw.zeros(()))
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        spin(gw.ones(()))
    assert spin(-gw.ones(()))[0].item() == -1


@pytest.mark.parametrize("target", [3, gw.nn.Linear, None])
def test_only_callables_can_be_captured(target):
    with pytest.raises(TypeError, match="can be captured"):
        gw.function()(target if target is not None else "text")
