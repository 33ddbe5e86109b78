"""Every layer that Gradwell has, on the samples of PyTorch's own module database.

Given PyTorch's state, a layer must agree in float32 on its outputs, its gradients and its state afterwards,
in training and in evaluation. The suite takes a few samples of some entries. `--sweep` takes them all, and
prints how many entries agree.
"""

import random
from unittest import mock

import pytest
import torch
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves

import gradwell as gw
from tests.ops.test_op_db import convert, gradients
from tests.oracle import assert_matches, to_gradwell

ENTRIES = [info for info in module_db if hasattr(gw.nn, info.module_cls.__name__)]


@pytest.fixture(scope="module")
def agreeing(request):
    """The names of the entries that agreed on every sample."""
    names = set()
    yield names
    if request.config.getoption("--sweep"):
        plugins = request.config.pluginmanager
        others = sorted({info.module_cls.__name__ for info in module_db} - names)
        with plugins.get_plugin("capturemanager").global_and_fixture_disabled():
            print(f"\nmodule_db: {len(names)} of {len(module_db)} agree. The others: {', '.join(others)}")


def samples_of(info, training):
    """Some samples pass one layer to another's constructor, so that one is made to remember its arguments."""
    kind = torch.nn.TransformerEncoderLayer
    construct = kind.__init__

    def remembering(layer, *arguments, **keywords):
        construct(layer, *arguments, **keywords)
        layer.made_from = arguments, keywords

    torch.manual_seed(0)
    with mock.patch.object(kind, "__init__", remembering):
        found = info.module_inputs_func(
            info, device="cpu", dtype=torch.float32, requires_grad=True, training=training
        )
        return [sample for sample in found if sample.forward_input is not None]


def translate(value, leaves):
    """Like `convert`, with layers, functions and packed sequences too. A tensor given twice stays one."""
    if isinstance(value, torch.nn.Module):
        arguments, keywords = translate(getattr(value, "made_from", ((), {})), leaves)
        return getattr(gw.nn, type(value).__name__)(*arguments, **keywords)
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return gw.nn.utils.rnn.PackedSequence(*translate(tuple(value), leaves))
    if type(value) in (tuple, list):
        return type(value)(translate(item, leaves) for item in value)
    if isinstance(value, dict):
        return {key: translate(item, leaves) for key, item in value.items()}
    if callable(value):
        return getattr(gw.nn.functional, value.__name__)
    known = [ours for ours, theirs in leaves if theirs is value]
    return known[0] if known else convert(value, leaves)


def flattened(results):
    return tree_leaves(results)


def check_sample(info, sample, training):
    made, given, leaves = sample.constructor_input, sample.forward_input, []
    arguments, keywords = translate((made.args, made.kwargs), [])
    theirs = info.module_cls(*made.args, **made.kwargs).float().train(training)
    ours = getattr(gw.nn, info.module_cls.__name__)(*arguments, **keywords).float().train(training)
    arguments, keywords = translate((given.args, given.kwargs), leaves)
    if info.is_lazy:
        theirs(*given.args, **given.kwargs), ours(*arguments, **keywords)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({key: to_gradwell(value) for key, value in theirs.state_dict().items()})

    before = torch.get_rng_state()
    expected = flattened(theirs(*given.args, **given.kwargs))
    actual = flattened(ours(*arguments, **keywords))
    if not torch.equal(before, torch.get_rng_state()):  # it drew random numbers, and our streams differ
        assert [tuple(each.shape) for each in actual] == [tuple(each.shape) for each in expected]
        return
    assert_matches(actual, expected)
    assert_matches(list(ours.state_dict().values()), list(theirs.state_dict().values()))
    leaves += [
        pair for pair in zip(ours.parameters(), theirs.parameters(), strict=True) if pair[1].requires_grad
    ]
    chosen = [at for at, each in enumerate(expected) if getattr(each, "requires_grad", False)]
    if chosen and leaves:
        our_leaves, their_leaves = zip(*leaves)
        if isinstance(theirs, torch.nn.CTCLoss):  # whose float32 sums of logarithms lose digits in PyTorch
            expected = [theirs(given.args[0].double(), *given.args[1:])]
        assert_matches(
            gradients(gw, actual, chosen, our_leaves, "float32"),
            gradients(torch, expected, chosen, their_leaves, "float32"),
        )


@pytest.mark.sampled(4)
@pytest.mark.parametrize("info", ENTRIES, ids=lambda info: info.module_cls.__name__)
@pytest.mark.filterwarnings("ignore")
def test_samples_agree(info, sweep, agreeing):
    agreed = 0
    for training in (True, False) if sweep or info.train_and_eval_differ else (True,):
        samples = samples_of(info, training)
        for sample in samples if sweep else random.Random(0).sample(samples, min(len(samples), 2)):
            try:
                check_sample(info, sample, training)
                agreed += 1
            except Exception as error:
                made = sample.constructor_input
                error.add_note(f"{sample.desc!r}, made from {made.args} and {made.kwargs}, {training=}")
                raise
    assert agreed
    agreeing.add(info.module_cls.__name__)
