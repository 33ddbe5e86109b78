import threading

import pytest

import gradwell as gw


def test_gradients_keep_the_nesting_of_their_sources():
    w, unused = gw.tensor([1.0, 2.0], requires_grad=True), gw.ones(3, requires_grad=True)
    with gw.GradientTape(persistent=True) as tape:
        y = w * w
    found = tape.gradient(y, {"w": w, "rest": [unused]})
    assert found["w"].tolist() == [2, 4] and found["rest"] == [None] and w.grad is None
    assert tape.gradient(y, unused, unconnected_gradients="zero").tolist() == [0, 0, 0]
    assert tape.gradient(y, iter([w]), output_gradients=gw.tensor([10.0, 0.0]))[0].tolist() == [20, 0]


def test_a_tape_is_used_once_unless_persistent():
    w = gw.tensor(2.0, requires_grad=True)
    with gw.GradientTape() as tape:
        y = w * w
    tape.gradient(y, w)
    with pytest.raises(RuntimeError, match="non-persistent"):
        tape.gradient(y, w)


def test_watching_lasts_as_long_as_the_tape():
    x, ignored = gw.tensor(3.0), gw.tensor(4.0)
    with gw.no_grad(), gw.GradientTape() as tape:
        tape.watch(x)
        y = x * x * ignored
    slope, nothing = tape.gradient(y, [x, ignored])
    assert slope.item() == 24 and nothing is None and not x.requires_grad and not slope.requires_grad


def test_only_what_ran_inside_is_differentiated():
    w = gw.tensor(3.0, requires_grad=True)
    before = w * 2
    with gw.GradientTape() as tape:
        with tape.stop_recording():
            paused = w * 5
        y = before * paused * w
    assert tape.gradient(y, w).item() == 6 * 15


def test_unwatched_variables_can_be_left_out():
    a, b = (gw.tensor(value, requires_grad=True) for value in (2.0, 3.0))
    with gw.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(a)
        y = a * b
    slope, nothing = tape.gradient(y, (a, b))
    assert slope.item() == 3 and nothing is None


def test_tapes_nest():
    x = gw.tensor(2.0)
    with gw.GradientTape() as outer:
        with gw.GradientTape() as inner:
            inner.watch(x)
            outer.watch(x)
            y = x * x * x
        slope = inner.gradient(y, x)
    assert (slope.item(), outer.gradient(slope, x).item()) == (12, 12) and not x.requires_grad


def test_jacobian():
    matrix, x = gw.tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]), gw.ones(2, requires_grad=True)
    with gw.GradientTape() as tape:
        y = matrix @ (x * x)
    assert tape.jacobian(y, x).tolist() == (2 * matrix).tolist()


def test_a_view_that_was_written_inside_the_tape_is_differentiated():
    x = gw.tensor([1.0, 2.0], requires_grad=True)
    with gw.GradientTape() as tape:
        loss = (x * x)[1]
        loss += 1
    assert tape.gradient(loss, x).tolist() == [0, 4]


def test_one_threads_tape_closing_leaves_anothers_watching():
    x, watching, closed = gw.tensor(3.0), threading.Event(), threading.Event()

    def watch_briefly():
        with gw.GradientTape() as tape:
            tape.watch(x)
            watching.set()
            closed.wait()

    thread = threading.Thread(target=watch_briefly)
    thread.start()
    watching.wait()
    with gw.GradientTape() as tape:
        tape.watch(x)
        closed.set()
        thread.join()
        y = x * x * x
    assert tape.gradient(y, x).item() == 27 and not x.requires_grad
