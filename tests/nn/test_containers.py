"""The containers, edited in the same ways as PyTorch's."""

from collections import OrderedDict

import pytest
import torch

import gradwell as gw

# Each leaves its container in `c`. L(n) is a layer of size n, and T(n) a tensor.
EDITS = [
    "c = Sequential(L(1), L(2), L(3)); del c[0]; c.append(L(4)); c.insert(-1, L(5)); c[0] = c.pop(-1)",
    "c = Sequential(OrderedDict(a=L(1), b=L(2), c=L(3)))[1:]",
    "c = Sequential(L(1)) + 2 * Sequential(L(2)); c += Sequential(L(3)); del c[:1]",
    "c = ModuleList(L(n) for n in (1, 2, 2, 2, 3)); c.insert(5, L(4)); c.extend([L(4)]); c[0] = c[-3]",
    "c = ModuleList([L(1), L(2), L(3)])[::-1] + [Sequential(L(4))]; del c[1]",
    "c = ModuleDict({'z': L(1), 'a': L(2)}); c.update([('m', L(3))]); c['b'] = c.pop('z'); del c['m']",
    "c = ParameterList([T(1), 'text']); c.append(T(2)); c += [T(3)]; c[0] = T(4); c = c[:-1]",
    "c = ParameterDict({'z': T(1), 'a': T(2)}); c.setdefault('m', T(3)); c['b'] = c.pop('z')",
    "c = ParameterDict([('z', T(1)), ('a', T(2)), ('b', T(3))]).copy(); c.popitem()",
]


def run(source, framework):
    names = {"L": lambda n: framework.nn.Linear(n, n), "T": framework.ones, "OrderedDict": OrderedDict}
    exec(source, names := names | vars(framework.nn))
    return names["c"]


@pytest.mark.parametrize("source", EDITS)
def test_edits_give_pytorchs_container(source):
    ours, theirs = run(source, gw), run(source, torch)
    assert repr(ours) == repr(theirs).replace("torch.", "gradwell.")
    assert len(ours) == len(list(ours)) == len(theirs) and list(ours.state_dict()) == list(
        theirs.state_dict()
    )


@pytest.mark.parametrize(
    "source",
    [
        "Sequential(L(1))[1]",
        "Sequential([L(1)])",
        "ModuleList([3])",
        "ModuleList(L(1))",
        "ModuleList()(1)",
        "ModuleDict()['a']",
        "ParameterList(T(2))",
        "ParameterList()[0]",
    ],
)
def test_mistakes_raise_pytorchs_class_of_error(source):
    with pytest.raises(Exception) as theirs:
        run(source, torch)
    with pytest.raises(theirs.type):
        run(source, gw)


def test_appending_to_a_slice_replaces_nothing():
    part = run("c = Sequential(L(1), L(2), L(3))[1:]; c.append(L(4))", gw)
    assert [layer.in_features for layer in part] == [2, 3, 4]


def test_sequential_calls_a_repeated_layer_each_time():
    double = gw.nn.Linear(1, 1, bias=False)
    gw.nn.init.constant_(double.weight, 2)
    assert gw.nn.Sequential(double, double, double)(gw.ones(1)).item() == 8
