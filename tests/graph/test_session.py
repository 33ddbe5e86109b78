"""Define-and-run: graphs, placeholders, variables and sessions."""

import numpy as np
import pytest

import gradwell as gw


def test_gradient_descent_matches_numpy():
    graph = gw.Graph()
    with graph.as_default():
        x, y = (
            gw.placeholder(gw.float32, [None, 3], name="x"),
            gw.placeholder(gw.float32, [None, 1], name="y"),
        )
        w = gw.Variable(gw.zeros(3, 1))
        loss = ((x @ w - y) ** 2).mean()
        (grad,) = gw.gradients(loss, [w])
        train = w.assign_sub(0.1 * grad)
    generator, wanted = np.random.default_rng(0), np.zeros((3, 1))
    with gw.Session(graph) as session:
        for size in (4, 1, 9):
            inputs, targets = generator.random((size, 3)), generator.random((size, 1))
            fetched = session.run({"loss": loss, "rest": [train, w]}, feed_dict={x: inputs, "y": targets})
            error, before = inputs @ wanted - targets, wanted
            wanted = wanted - 0.2 * inputs.T @ error / size
            np.testing.assert_allclose(fetched["loss"], (error**2).mean(), rtol=1e-5)
            np.testing.assert_allclose(fetched["rest"], [wanted, before], rtol=1e-5)
        np.testing.assert_allclose(session.run(w), wanted, rtol=1e-5)
        with pytest.raises(ValueError, match=r"x\.shape\[0\] is 2, y\.shape\[0\] is 3"):
            session.run(loss, {x: np.ones((2, 3)), y: np.ones((3, 1))})
    with pytest.raises(RuntimeError, match="closed"):
        session.run(w)


def test_only_what_the_fetches_need_is_run(capsys):
    with gw.Graph().as_default() as graph:
        x, index = gw.placeholder(gw.float32, [None], "x"), gw.placeholder(gw.int64, [], "index")
        counter = gw.Variable(0)
        count, picked, doubled, ones = counter.assign_add(1), x[index], x * 2, gw.ones(x.shape)
        gw.print(picked + 1)
    session = gw.Session(graph)
    assert session.run(doubled, {x: [1, 2]}).tolist() == [2, 4] and counter.item() == 0
    assert session.run(ones, {x: [5, 5, 5]}).tolist() == [1, 1, 1]
    assert [session.run(count), session.run(count)] == [1, 2]
    assert session.run(picked, {x: [3, 4], index: 1}) == 4
    with pytest.raises(IndexError, match="index 2"):
        session.run(picked, {x: [3, 4], index: 2})
    with pytest.raises(ValueError, match=r"'index'.* must be fed"):
        session.run(picked, {x: [3, 4]})
    with pytest.raises(ValueError, match="'x' must have the shape"):
        session.run(doubled, {x: [[1]]})
    with pytest.raises(ValueError, match="placeholders"):
        session.run(doubled, {doubled: [1]})
    assert not capsys.readouterr().out


def test_assignments_land_together_at_the_end():
    a, b = gw.Variable(1.0), gw.Variable(2.0)
    with gw.Graph().as_default() as graph:
        swap, total = [a.assign(b), b.assign(a)], a + 10 * b
    assert gw.Session(graph).run([swap, total]) == [[2, 1], 21]
    assert (a.item(), b.item()) == (2, 1)


def test_each_run_draws_anew_and_a_variable_once():
    with gw.Graph().as_default() as graph:
        noise, w = gw.rand(4), gw.Variable(gw.randn(4))
        session = gw.Session()
        first, second = session.run([noise, w]), session.run([noise, w])
    assert (first[0] != second[0]).all() and (first[1] == second[1]).all() and first[1].any()
    assert "uniform" in str(graph)


def test_modules_and_control_flow_have_gradients():
    layer = gw.nn.Linear(2, 2)

    def model(x):
        return gw.while_loop(lambda x: x.abs().sum() < 9, lambda x: (x * 2,), (layer(x),))[0].sum()

    with gw.Graph().as_default() as graph:
        x, unused = gw.placeholder(gw.float32, ["n", 2]), gw.Variable([1.0])
        *gradients, nothing = gw.gradients(model(x), [x, layer.weight, unused])
    given = gw.rand(3, 2, requires_grad=True)
    wanted = gw.autograd.grad(model(given), [given, layer.weight])
    for got, each in zip(gw.Session(graph).run(gradients, {x: given}), wanted):
        np.testing.assert_allclose(got, each, rtol=1e-5)
    assert nothing is None


def test_misuse_has_clear_errors():
    with pytest.raises(RuntimeError, match="as_default"):
        gw.placeholder(gw.float32, [1])
    with gw.Graph().as_default():
        x = gw.placeholder(gw.float32, [1], "x")
        doubled = x * 2
        with pytest.raises(ValueError, match="placeholder 'x'"):
            gw.Variable(x)
        with pytest.raises(ValueError, match="can't be assigned"):
            gw.Variable([1.0, 2.0]).assign(x)
    with pytest.raises(gw.CaptureError, match="belongs to a graph"):
        x + 1
    for fetch in (x, doubled):
        with pytest.raises(ValueError, match="another graph"):
            gw.Session(gw.Graph()).run(fetch)
    with pytest.raises(TypeError, match="fetch must be a tensor"):
        gw.Session(gw.Graph()).run("x")


def test_a_second_derivative_is_right_beside_a_branch_and_refused_through_one():
    with gw.Graph().as_default() as graph:
        x = gw.placeholder(gw.float32, name="x")
        chosen = gw.cond(x > 0, lambda: x * x, lambda: -x)
        (slope,) = gw.gradients(x**3, [x])
        (curvature,) = gw.gradients(slope + x, [x])
        (through,) = gw.gradients(chosen, [x])
        with pytest.raises(gw.CaptureError, match="can't be differentiated again"):
            gw.gradients(through + x, [x])
    assert gw.Session(graph).run([curvature, through], {x: 2.0}) == [13, 4]


def test_giving_an_outside_tensor_other_data_raises_and_a_write_lands():
    w = gw.ones(2)
    with gw.Graph().as_default() as graph:
        w.data -= 3
        total = w.sum()
    assert gw.Session(graph).run(total) == -4 and w.tolist() == [-2, -2]
    with graph.as_default():
        w.data = w * 2
    with pytest.raises(NotImplementedError, match=r"other `\.data`"):
        gw.Session(graph).run(total)
