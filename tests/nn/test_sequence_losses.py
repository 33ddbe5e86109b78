"""What PyTorch's databases leave out about CTC, bags, the adaptive softmax and the random activations."""

import pytest
import torch

import gradwell as gw
import gradwell.nn.functional as F
from tests.nn.twins import check, noise
from tests.oracle import assert_matches

CAPTURED = [False, pytest.param(True, marks=pytest.mark.sampled(1000))]


@pytest.mark.parametrize("captured", CAPTURED)
def test_ctc_with_repeats_and_empty_and_impossible_targets(captured):
    def call(m, loss, x):
        targets = m.tensor([0, 0, 3, 3, 3, 3, 1, 0, 2])
        return loss(x.log_softmax(2), targets, (6, 3, 4, 5, 0), (3, 3, 0, 3, 0))

    check(lambda m: m.nn.CTCLoss(4, "none", zero_infinity=True), call, (6, 5, 5), captured=captured)


@pytest.mark.parametrize(
    ("targets", "durations", "lengths"),
    [([1, 3], [4], [2]), ([1, 2], [5], [2]), ([1, 2], [4], [3]), ([[1, 2]], [4], [3]), ([1, 2], [4], [-1])],
)
def test_ctc_refuses_what_would_leave_its_buffers(targets, durations, lengths):
    with pytest.raises(RuntimeError, match="ctc_loss: a"):
        F.ctc_loss(gw.zeros(4, 1, 3, requires_grad=True), gw.tensor(targets), durations, lengths)


def test_ctc_has_no_second_derivative():
    x = gw.zeros(4, 3, requires_grad=True)
    with pytest.raises(RuntimeError, match="ctc_loss_backward"):
        gw.autograd.grad(F.ctc_loss(x, gw.tensor([1]), 4, 1), x, create_graph=True)[0].sum().backward()


@pytest.mark.parametrize("captured", CAPTURED)
@pytest.mark.parametrize("mode", ["sum", "max"])
def test_bags_with_padding_and_an_empty_one(mode, captured):
    def call(m, bag, factors):
        return bag(m.tensor([1, 2, 2, 4, 1]), m.tensor([0, 3, 3, 4, 5]), factors if mode == "sum" else None)

    def make(m):
        return m.nn.EmbeddingBag(5, 37, mode=mode, include_last_offset=True, padding_idx=1)

    check(make, call, (5,), captured=captured)


@pytest.mark.parametrize(("indices", "offsets"), [([5], [0]), ([-1], [0]), ([1], [1]), ([1], [0, 2])])
def test_bags_refuse_bad_indices_and_offsets(indices, offsets):
    with pytest.raises(RuntimeError, match="embedding_bag"):
        F.embedding_bag(gw.tensor(indices), gw.ones(5, 2), gw.tensor(offsets), mode="sum")


@pytest.mark.parametrize("captured", CAPTURED)
def test_the_adaptive_softmax_agrees(captured):
    def call(m, layer, x):
        return layer(x, m.tensor([0, 8, 3, 2, 9])), layer.log_prob(x), layer.predict(x)

    check(lambda m: m.nn.AdaptiveLogSoftmaxWithLoss(8, 10, [3, 5], 2.0), call, (5, 8), captured=captured)


@pytest.mark.sampled(1000)
def test_the_other_losses_are_captured():
    def call(m, _, a, b, c):
        f, classes = m.nn.functional, m.tensor([[3, 0, -1, 1]] * 3)
        return [
            f.multilabel_margin_loss(a, classes),
            f.multi_margin_loss(a, classes[:, 0], 2),
            f.triplet_margin_loss(a, 2 * b, -c, swap=True),
            f.gaussian_nll_loss(a, 2 * b, c.square() + 1),
            f.pdist(a),
            f.softshrink(a) + f.hardshrink(b),
        ]

    check(lambda m: m.nn.Identity(), call, (3, 4), (3, 4), (3, 4), captured=True)


def test_hard_gumbel_draws_follow_the_softmax_and_have_a_gradient():
    gw.manual_seed(0)
    logits = gw.tensor([0.1, 0.2, 0.7]).log().requires_grad_()
    draws = F.gumbel_softmax(logits.expand(4000, 3), 0.5, hard=True)
    assert set(draws.flatten().tolist()) == {0, 1}
    assert draws.mean(0).tolist() == pytest.approx([0.1, 0.2, 0.7], abs=0.03)
    assert gw.autograd.grad(draws[:, 0].sum(), logits)[0].sign().tolist() == [1, -1, -1]


def test_rrelu_draws_a_slope_for_each_negative_element():
    gw.manual_seed(0)
    x = gw.full((1000,), -1.0, requires_grad=True)
    y = F.rrelu(x, 0.2, 0.4, training=True)
    assert gw.equal(gw.autograd.grad(y.sum(), x)[0], -y)
    assert [y.min().item(), y.mean().item(), y.max().item()] == pytest.approx([-0.4, -0.3, -0.2], abs=0.01)


def test_dirac_and_sparse_initialisation():
    assert_matches(*(m.nn.init.dirac_(noise(m, 6, 2, 3, 4), 2) for m in (gw, torch)))
    assert (gw.nn.init.sparse_(gw.empty(10, 4), 0.25) == 0).sum(0).tolist() == [3] * 4


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_logits_made_in_chunks_give_the_same_loss(reduction):
    def make(m):
        options = m.nn.LinearCrossEntropyOptions(batch_chunk_size=2) if m is gw else None
        weight = m.tensor([1.0, 2.0, 0.5])
        return m.nn.LinearCrossEntropyLoss(4, 3, reduction=reduction, weight=weight, options=options)

    check(make, lambda m, loss, x: loss(x, m.tensor([-100, -100, 2, 0, 1])), (5, 4))
