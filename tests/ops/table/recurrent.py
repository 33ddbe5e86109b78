from gradwell.ops.recurrent import lstm_layer
from tests.ops.table import FLOATS, Row


def shapes(steps, batch, features, hidden):
    state, rows = (batch, hidden), 4 * hidden
    return [(steps, batch, features), state, state, (rows, features), (rows, hidden), (rows,), (rows,)]


def layer(m, x, h, c, *weights, reverse=False):
    if m.__name__ == "gradwell":
        return lstm_layer(x, h, c, *weights, reverse=reverse)
    x = x.flip(0) if reverse else x
    with m.backends.mkldnn.flags(enabled=False, allow_tf32=None):  # oneDNN's activations drop NaN
        output, h, c = m.lstm(x, (h[None], c[None]), weights, len(weights) == 4, 1, 0.0, True, False, False)
    return output.flip(0) if reverse else output, h[0], c[0]


def recurrent(name, call, samples):
    return Row(name, call, samples, FLOATS, low=-0.5, high=0.5, strides=False)


SEQUENCES = [shapes(4, 7, 5, 37), shapes(3, 1, 4, 70), shapes(1, 2, 3, 4), shapes(2, 101, 2, 3)]
STEPS = [[(batch, 5), *shapes(1, batch, 5, 19)[1:]] for batch in (3, 0)]

ROWS = [
    recurrent("lstm_layer", layer, [*SEQUENCES, shapes(0, 2, 3, 4)]),
    recurrent("lstm_layer_reversed", lambda m, *a: layer(m, *a[:5], reverse=True), SEQUENCES[:2]),
    recurrent("lstm_layer_last_state", lambda m, *a: layer(m, *a)[1], SEQUENCES[:1]),
    recurrent("lstm_cell", lambda m, x, h, c, *weights: m.lstm_cell(x, (h, c), *weights), STEPS),
]
