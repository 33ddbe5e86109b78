import pytest

import gradwell as gw
from tests.nn.twins import check, noise, twins

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def padding(m, batch, steps):
    return m.arange(steps) >= steps - m.arange(batch)[:, None]


@pytest.mark.parametrize("need_weights", [False, True])
def test_attention_with_every_option_agrees(need_weights):
    def call(m, layer, query, key, value):
        return layer(query, key, value, padding(m, 2, 5), need_weights, noise(m, 4, 3, 5), False)

    def make(m):
        return m.nn.MultiheadAttention(8, 2, 0.0, True, True, True, kdim=6, vdim=7, batch_first=True)

    check(make, call, (2, 3, 8), (2, 5, 6), (2, 5, 7))


def translate(m, model, source, target):
    mask, padded = model.generate_square_subsequent_mask(4), padding(m, 2, 5)
    return model(source, target, None, mask, None, padded, None, padded, tgt_is_causal=True)


@pytest.mark.parametrize("captured", [False, pytest.param(True, marks=pytest.mark.sampled(1000))])
def test_a_transformer_agrees(captured):
    def make(m):
        return m.nn.Transformer(8, 2, 1, 1, 16, 0.0, "gelu", batch_first=True, norm_first=captured)

    check(make, translate, (2, 5, 8), (2, 4, 8), captured=captured)
    assert len({repr(each) for each in twins(make)}) == 1


@pytest.mark.sampled(1000)
def test_a_decoder_stack_agrees_without_a_batch():
    def make(m):
        return m.nn.TransformerDecoder(m.nn.TransformerDecoderLayer(8, 2, 16, 0.0), 2)

    check(make, lambda m, stack, x, memory: stack(x, memory), (4, 8), (5, 8))


def test_a_transformer_starts_with_pytorchs_spread():
    theirs = twins(lambda m: m.nn.Transformer(64, 2, 1, 1, 64))[1]
    gw.manual_seed(0)
    for ours, wanted in zip(
        gw.nn.Transformer(64, 2, 1, 1, 64).parameters(), theirs.parameters(), strict=True
    ):
        assert ours.std().item() == pytest.approx(wanted.std().item(), rel=0.25)


def test_the_causal_hint_needs_its_mask():
    with pytest.raises(RuntimeError, match="pass that mask"):
        gw.nn.TransformerEncoderLayer(4, 2, 4)(gw.ones(3, 4), is_causal=True)
