"""`nn.utils`."""

import pytest
import torch

import gradwell as gw
from gradwell import nn
from tests.oracle import assert_matches


def parameters(framework, last=12.0):
    made = [framework.nn.Parameter(framework.ones(shape)) for shape in ((2, 1), (), (3,))]
    made[0].grad, made[1].grad = framework.tensor([[3.0], [-4.0]]), framework.tensor(last)
    return made


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("clip_grad_norm_", (1,)),
        ("clip_grad_norm_", (100,)),
        ("clip_grad_norm_", (2, 1)),
        ("clip_grad_norm_", (2, "inf")),
        ("clip_grad_value_", (3.5,)),
    ],
)
def test_clipping_matches_pytorch(name, arguments):
    results = []
    for framework in (gw, torch):
        clipped = parameters(framework)
        results.append(
            [getattr(framework.nn.utils, name)(iter(clipped), *arguments), *[each.grad for each in clipped]]
        )
    assert_matches(*results)


def test_no_gradients_have_a_norm_of_zero_and_nan_can_be_an_error():
    assert nn.utils.clip_grad_norm_(nn.Parameter(gw.ones(1)), 1).item() == 0
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_(parameters(gw, gw.nan), 1, error_if_nonfinite=True)


def test_parameters_go_to_a_vector_and_back():
    made = parameters(gw)
    nn.utils.vector_to_parameters(gw.arange(6.0), made)
    assert [each.tolist() for each in made] == [[[0], [1]], 2, [3, 4, 5]]
    assert nn.utils.parameters_to_vector(made).tolist() == [0, 1, 2, 3, 4, 5]
    with pytest.raises(RuntimeError, match=r"\(6,\).*\(7,\)"):
        nn.utils.vector_to_parameters(gw.ones(7), made)
