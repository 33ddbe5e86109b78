"""What people write without thinking of graphs gives the eager answer, or an error at their line."""

import collections
import copy
import math
import pickle
import traceback

import numpy as np
import pytest

import gradwell as gw
from gradwell import nn
from tests.graph import compare

ROWS = [gw.TensorSpec(("n", 3))]


def batches(*sizes):
    return [(gw.rand(size, 3, requires_grad=True),) for size in sizes]


def branches_on_a_size(x):
    if x.shape[0] > 2:
        return x
    return -x


@pytest.mark.parametrize(
    "run",
    [
        branches_on_a_size,
        lambda x: x if len(x) == 1 else -x,
        lambda x: x * (len(x) == 1 and 2),
        lambda x: x * (not len(x) - 1),
        lambda x: x * bool(len(x) == 1),
        lambda x: x if len(x) in (1, 2) else -x,
        lambda x: x if (1, 3) == x.shape == (1, 3) else -x,
    ],
)
def test_python_cannot_branch_on_a_named_size(run):
    with pytest.raises(gw.CaptureError, match=r"test_everyday_programs\.py.*every size"):
        gw.function(run, ROWS)(gw.ones(3, 3))


@pytest.mark.parametrize(
    "run",
    [
        lambda x: gw.cond(len(x) == 1, lambda: x * 2, lambda: -x),
        lambda x: x * (len(x) in {1, 2}),
        lambda x: x * any(size == 1 for size in x.shape),
        lambda x: x / math.sqrt(len(x)),
        lambda x: x * (np.float64(2) / len(x)),
    ],
)
def test_one_graph_computes_with_any_size(run):
    compare.check(run, *batches(3, 1, 2), input_signature=ROWS)


def test_numpy_gets_the_value_of_a_size_or_of_a_float_that_changes():
    compare.check(lambda x: x / np.sqrt(len(x)), *batches(3, 1, 3), input_signature=ROWS, captures=2)
    compare.check(lambda x, t: x * np.exp(-t), *[(gw.ones(2), t) for t in (0.5, 1.5, 2.5)], captures=3)


def test_a_list_that_two_loops_built_can_be_indexed():
    def run(x):
        rows = []
        for row in x:
            rows.append(row * 2)
        for row in x:
            rows.append(row + 1)
        return rows[-1], rows[0], gw.stack(rows) if rows else None

    compare.check(run, *batches(3, 1), input_signature=ROWS)


def test_min_max_any_and_all_take_tensors():
    def run(x):
        extremes = max(x[0], x[1]) * 1, min(each for each in x) * 1, max([x.sum(), 0.5]) * x
        return *extremes, any(each > 2 for each in x), all([x[0] > 0, True, x[1] > 0])

    values = [[1.0, 3.0], [2.0, -4.0], [-1.0, -1.0], [math.nan, 1.0]]
    compare.check(run, *[(gw.tensor(each, requires_grad=True),) for each in values])


def test_any_stops_at_the_first_true_item():
    captured = gw.function(lambda x, places: any(x[at] > 0 for at in places))
    assert captured(gw.ones(2), gw.tensor([0, 9])) is True
    with pytest.raises(IndexError) as caught:
        captured(gw.zeros(2), gw.tensor([0, 9]))
    assert __file__ in caught.value.__notes__[0]


def test_any_cannot_skip_pythons_own_effects():
    def run(x):
        seen = []
        any(seen.append(each) or each > 0 for each in x)
        return len(seen)

    with pytest.raises(gw.CaptureError, match="how many are made"):
        gw.function(run)(gw.ones(2))


def test_train_and_eval_may_be_called_inside():
    def history(wrap):
        gw.manual_seed(0)
        model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout())

        @wrap
        def run(x, mode):
            model.train(mode)
            y = model(x)
            if x[0, 0] > 0.5:
                model.eval()
            return y

        for mode in [True, False, False, True, True, False, True]:
            yield run(gw.rand(4, 3), mode), [each.training for each in model.modules()]
        yield model.state_dict()

    compare.assert_same(list(history(gw.function)), list(history(lambda run: run)))


def doubles(x):
    yield x * 2


@pytest.mark.parametrize(
    "run",
    [
        doubles,
        lambda x: map(abs, [x]),
        lambda x: lambda: x,
        lambda x: collections.deque([x]),
        lambda x: set(),
    ],
)
def test_a_result_that_would_be_shared_between_calls_is_refused(run):
    with pytest.raises(gw.CaptureError, match="can't make anew"):
        gw.function(run)(gw.ones(2))


def test_a_list_as_long_as_a_named_size_cannot_be_returned():
    with pytest.raises(gw.CaptureError, match="Return one tensor"):
        gw.function(lambda x: [row * 2 for row in x], ROWS)(gw.ones(2, 3))


def test_a_refusals_traceback_has_each_of_the_users_calls_once():
    def inner(x):
        return x.sum().item()

    def outer(x):
        if x.sum() > 0:
            return inner(x)
        return 0.0

    with pytest.raises(gw.CaptureError) as caught:
        gw.function(outer)(gw.ones(2))
    lines = [each.line for each in traceback.extract_tb(caught.tb)]
    assert lines[-2:] == ["return inner(x)", "return x.sum().item()"]
    assert "if x.sum() > 0:" not in lines


def compiled_in_place(module):
    module.compile()
    return module


def with_compiled_forward(module):
    module.forward = gw.compile(module.forward)
    return module


@pytest.mark.parametrize("compiled", [gw.compile, compiled_in_place, with_compiled_forward])
@pytest.mark.parametrize("copied", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_of_a_compiled_module_is_compiled_and_has_its_own_weights(compiled, copied):
    module, x = compiled(nn.Linear(2, 2, bias=False)), gw.ones(2)
    before, twin = module(x), copied(module)
    twin.load_state_dict({"weight": gw.ones(2, 2)})
    assert twin(x).tolist() == [2, 2] and gw.equal(module(x), before)
    assert twin.forward.capture_count == module.forward.capture_count == 1


def test_a_compiled_module_loads_the_keys_that_pytorchs_saves():
    module = gw.compile(nn.Linear(1, 1, bias=False))
    module.load_state_dict({"_orig_mod.weight": gw.full((1, 1), 3.0)})
    assert module(gw.ones(1)).item() == 3


def test_specs_as_arguments_of_graph_keep_their_names():
    assert "float32[n, 3]" in str(gw.function(lambda x: x + 1).graph(*ROWS))


def test_is_tracing_holds_inside_a_capture():
    assert gw.jit.trace(lambda: gw.jit.is_tracing())() and not gw.jit.is_tracing()


def test_a_layer_cannot_be_made_inside_a_default_graph():
    with gw.Graph().as_default(), pytest.raises(gw.CaptureError, match="Make layers before"):
        nn.Linear(2, 2)
