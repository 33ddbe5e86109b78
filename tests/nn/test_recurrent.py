import pickle

import pytest
import torch

import gradwell as gw
from gradwell.nn.utils import rnn
from tests.nn.twins import check, noise, twins
from tests.oracle import assert_matches

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

KINDS = {
    "gru": lambda m, **options: m.nn.GRU(5, 70, 2, **options),
    "tanh": lambda m, **options: m.nn.RNN(5, 19, 2, **options),
    "relu": lambda m, **options: m.nn.RNN(5, 19, 2, "relu", False, **options),
    "lstm": lambda m, **options: m.nn.LSTM(5, 19, 2, **options),
    "projected": lambda m, **options: m.nn.LSTM(5, 19, 2, proj_size=3, **options),
}
LENGTHS = [3, 7, 1, 7, 4]


def through_packing(m, layer, x):
    packed = m.nn.utils.rnn.pack_padded_sequence(x, LENGTHS, batch_first=True, enforce_sorted=False)
    _, state = layer(packed)
    output, state = layer(packed, state)
    return m.nn.utils.rnn.pad_packed_sequence(output, True, -1.0, 9), state


@pytest.mark.parametrize("kind", ["gru", "tanh", "projected"])
@pytest.mark.parametrize("shape", [(3, 4, 5), (4, 5)])
def test_layers_agree_in_both_directions(kind, shape):
    def make(m):
        return KINDS[kind](m, bidirectional=True, batch_first=True)

    check(make, lambda m, layer, x: layer(x, layer(x)[1]), shape)
    assert len({repr(each) for each in twins(make)}) == 1


@pytest.mark.parametrize("kind", ["gru", "lstm", pytest.param("relu", marks=pytest.mark.sampled(1000))])
def test_packed_sequences_stop_at_their_lengths(kind):
    check(lambda m: KINDS[kind](m, bidirectional=True), through_packing, (5, 8, 5))


@pytest.mark.sampled(1000)
def test_packed_sequences_are_captured_when_the_lengths_are_numbers():
    check(lambda m: m.nn.GRU(5, 6, bidirectional=True), through_packing, (5, 8, 5), captured=True)


@pytest.mark.sampled(1000)
@pytest.mark.parametrize("kind", KINDS)
def test_layers_are_captured(kind):
    check(KINDS[kind], lambda m, layer, x: layer(x), (3, 101, 5), captured=True)


@pytest.mark.parametrize("kind", ["gru", "tanh"])
def test_second_derivatives_agree(kind):
    def penalty(m, layer, x):
        return m.autograd.grad(layer(x)[0].square().sum(), [x, layer.weight_hh_l0], create_graph=True)

    check(KINDS[kind], penalty, (3, 2, 5))


@pytest.mark.parametrize("batch_first", [False, True])
def test_padding_and_packing_agree(batch_first):
    def run(m):
        tools, items = m.nn.utils.rnn, [noise(m, length, 2) for length in (2, 5, 3)]
        packed = tools.pack_sequence(items, enforce_sorted=False)
        padded = tools.pad_sequence(items, batch_first, 7.0)
        return [
            tuple(packed),
            tools.unpack_sequence(packed),
            tools.pad_packed_sequence(packed, batch_first),
            tools.pad_sequence(items, batch_first, padding_side="left"),
            tools.unpad_sequence(padded.clone(), m.tensor([2, 5, 3]), batch_first),
            tuple(tools.pack_padded_sequence(padded, m.tensor([2, 2, 1]), batch_first)),
            tuple(pickle.loads(pickle.dumps(packed)).double()),
        ]

    assert_matches(run(gw), run(torch))


@pytest.mark.parametrize(
    ("lengths", "message"),
    [([1, 2], "decreasing"), ([2, 0], "from 1 to"), ([4, 1], "from 1 to"), ([1], "1 lengths")],
)
def test_bad_lengths_are_refused(lengths, message):
    with pytest.raises(RuntimeError, match=message):
        rnn.pack_padded_sequence(gw.ones(3, 2, 5), lengths)


def test_batch_sizes_must_match_the_data():
    with pytest.raises(RuntimeError, match="add up to its 4 rows"):
        gw.nn.GRU(5, 3)(rnn.PackedSequence(gw.ones(4, 5), gw.tensor([3, 2])))


@pytest.mark.sampled(1000)
@pytest.mark.parametrize("kind", ["gru", "lstm", "projected"])
def test_autocast_lets_a_narrow_input_meet_float32_weights(kind):
    gw.manual_seed(0)
    layer, cell, x = KINDS[kind](gw), gw.nn.GRUCell(5, 3), noise(gw, 5, 8, 5)
    expected = [through_packing(gw, layer, x)[0][0], cell(x[0], x[0, :, :3])]
    with gw.autocast("cpu"):
        found = [through_packing(gw, layer, x.bfloat16())[0][0], cell(x[0].bfloat16(), x[0, :, :3])]
    found[0].sum().backward()
    assert all(gw.allclose(a.float(), b, atol=0.05) for a, b in zip(found, expected))
